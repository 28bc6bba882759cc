quant: w8
chunk: 16
context: 128
max_kl: 0.05
