"""Image input and output: decoding, multispectral calibration, geometry and drawing.

There are two entry points. `decoder.decode_image` returns 8-bit sRGB, and `camera.Camera.read`
returns every band at full bit depth. Both use the readers in `formats`.
"""
