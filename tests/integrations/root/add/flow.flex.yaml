entry: add:add
