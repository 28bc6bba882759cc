"""The blocks that models are made of. Each block's arithmetic is written once, against ``Ops``.

They are in the runtime package because MLX has no picture encoder, so a device runs these blocks.
"""
