entry: parts:talk
