import 'dart:typed_data';

/// The order of a pixel's bytes, or a layout of YUV 4:2:0. These are `edgekit_pixels`, in its order.
enum PixelFormat { rgb, rgba, bgra, nv21, nv12, i420 }

/// Y goes from 0 to 255, as from Android's cameras, or from 16 to 235, as in most videos.
enum ColourRange { full, limited }

/// U and V that lie apart from Y, as in the planes of a `CameraImage`.
final class Chroma {
  const Chroma(this.u, this.v, {required this.stride, this.pixelStride = 1});

  final Uint8List u, v;

  /// The bytes from one row to the next, and from one sample to the next, which is 1 or 2.
  final int stride, pixelStride;
}

/// Decoded pixels or a camera's frame, row after row, such as `Image.toByteData` gives.
final class Picture {
  const Picture(
    this.pixels,
    this.width,
    this.height, {
    this.format = PixelFormat.rgba,
    this.stride = 0,
    this.rotation = 0,
    this.colourRange = ColourRange.full,
  }) : chroma = null;

  /// YUV 4:2:0 in three planes. [pixels] has only Y.
  const Picture.planes(
    this.pixels,
    Chroma this.chroma,
    this.width,
    this.height, {
    this.stride = 0,
    this.rotation = 0,
    this.colourRange = ColourRange.full,
  }) : format = PixelFormat.i420;

  final Uint8List pixels;
  final Chroma? chroma;

  /// The size before the turn.
  final int width, height;
  final PixelFormat format;
  final ColourRange colourRange;

  /// The bytes from one row to the next, or 0 if there is no gap.
  final int stride;

  /// The clockwise degrees that make it upright. Results are in the pixels of the upright picture.
  final int rotation;
}
