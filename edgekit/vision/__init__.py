"""Reading and preparing pictures and arrays, and scoring what a vision model gives."""
