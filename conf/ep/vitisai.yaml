name: vitisai
