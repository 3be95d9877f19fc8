entry: measure:Measure
