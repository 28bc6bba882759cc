# For a phone.
version: 1
quant: w8
context: 128
chunk: 16
max-kl: 5e-2
rotate: no
