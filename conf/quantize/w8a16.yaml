scheme: w8a16
