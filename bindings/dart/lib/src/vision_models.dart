import 'dart:convert';
import 'dart:math';
import 'dart:typed_data';

import 'messages.dart';
import 'native_model.dart';
import 'options.dart';
import 'pictures.dart';
import 'worker.dart';

/// A class, with its score.
base class Prediction {
  Prediction._(Json found)
    : index = found['index'] as int,
      label = found['label'] as String,
      score = (found['score'] as num).toDouble();

  final int index;
  final String label;
  final double score;

  @override
  String toString() => '$label ($score)';
}

/// A place in the pixels of the upright picture.
typedef Box = ({double left, double top, double right, double bottom});

final class Detection extends Prediction {
  Detection._(super.found) : box = _boxOf(found['box'] as List), super._();

  final Box box;
}

/// `mask` has the class of each pixel, row by row. The scores are shares of the pixels.
typedef Segmentation = ({int width, int height, List<int> mask, List<Prediction> predictions});

/// A vision model on an isolate of its own. Its calls take turns, in their order.
sealed class VisionModel {
  VisionModel._(this._worker);

  final Worker _worker;

  /// Null, or a reason not to trust the model's answers. Show it.
  String? get warning => _worker.info.warning;

  Future<void> close() => _worker.close();

  /// `bytesEach` is the room that a mask or a picture needs for each of the given pixels.
  Future<Outcome> _predict(Picture picture, Json request, {int bytesEach = 0}) {
    // A size that the pixels cannot have gets no room, and the library then refuses it.
    final byteCount = bytesEach * min<int>(picture.width * picture.height, picture.pixels.length);
    return _worker
        .start('predict', jsonEncode(request), pictures: [picture], byteCount: byteCount)
        .outcome;
  }
}

final class Classifier extends VisionModel {
  Classifier._(super.worker) : super._();

  static Future<Classifier> open(
    String folder, [
    LoadOptions options = const LoadOptions(),
  ]) async => Classifier._(await Worker.open(folder, options, 'classification'));

  /// Gives the likeliest classes, best first.
  Future<List<Prediction>> predict(Picture picture, {int? topK}) async =>
      _each(await _predict(picture, {'top_k': ?topK}), Prediction._);
}

final class Detector extends VisionModel {
  Detector._(super.worker) : super._();

  static Future<Detector> open(String folder, [LoadOptions options = const LoadOptions()]) async =>
      Detector._(await Worker.open(folder, options, 'detection'));

  /// Gives the objects, best first. The default `minScore` is the bundle's.
  Future<List<Detection>> predict(Picture picture, {double? minScore}) async =>
      _each(await _predict(picture, {'min_score': ?minScore}), Detection._);
}

final class Segmenter extends VisionModel {
  Segmenter._(super.worker) : super._();

  static Future<Segmenter> open(String folder, [LoadOptions options = const LoadOptions()]) async =>
      Segmenter._(await Worker.open(folder, options, 'segmentation'));

  Future<Segmentation> predict(Picture picture) async {
    final maskBytes = _worker.info.maskBytes;
    final done = await _predict(picture, {}, bytesEach: maskBytes);
    return (
      width: done.result['width'] as int,
      height: done.result['height'] as int,
      mask: maskBytes == 1 ? done.bytes : Uint16List.sublistView(done.bytes),
      predictions: _each(done, Prediction._),
    );
  }
}

/// A model that makes a picture of any size from a picture.
final class ImageModel extends VisionModel {
  ImageModel._(super.worker) : super._();

  static Future<ImageModel> open(
    String folder, [
    LoadOptions options = const LoadOptions(),
  ]) async => ImageModel._(await Worker.open(folder, options, 'image-to-image'));

  /// How many times as wide and as high the result is.
  int get scale => _worker.info.scale;

  /// Gives an upright picture in RGBA, with the transparent parts of the given one.
  Future<Picture> predict(Picture picture) async {
    final done = await _predict(picture, {}, bytesEach: 4 * scale * scale);
    return Picture(done.bytes, done.result['width'] as int, done.result['height'] as int);
  }
}

List<T> _each<T>(Outcome done, T Function(Json found) read) => [
  for (final found in done.result['predictions'] as List) read(found as Json),
];

Box _boxOf(List<Object?> sides) {
  final [left, top, right, bottom] = [for (final side in sides) (side as num).toDouble()];
  return (left: left, top: top, right: right, bottom: bottom);
}
