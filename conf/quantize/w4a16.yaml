scheme: w4a16
