entry: poet:poet
