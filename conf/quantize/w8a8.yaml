scheme: w8a8
