import 'dart:convert';
import 'dart:typed_data';

import 'options.dart';
import 'worker.dart';

/// An embedding model on an isolate of its own. Its calls take turns, in their order.
final class Embedder {
  Embedder._(this._worker);

  static Future<Embedder> open(String folder, [LoadOptions options = const LoadOptions()]) async =>
      Embedder._(await Worker.open(folder, options, 'embedding'));

  final Worker _worker;

  /// The length of a vector.
  int get size => _worker.info.embeddingSize;

  /// Null, or a reason not to trust the model's answers. Show it.
  String? get warning => _worker.info.warning;

  /// Gives a vector for each text. `promptName` names one of the bundle's prompts, such as `query`.
  ///
  /// A long text is embedded in windows, which are averaged. With `truncate` true only its start
  /// counts, and with false it is refused.
  Future<List<Float32List>> embed(
    List<String> texts, {
    String? promptName,
    String? prompt,
    bool? truncate,
  }) async {
    final request = {
      'texts': texts,
      'prompt_name': ?promptName,
      'prompt': ?prompt,
      'truncate': ?truncate,
    };
    final task = _worker.start('embed', jsonEncode(request), outputCount: texts.length * size);
    final output = (await task.outcome).output;
    return [for (var at = 0; at < output.length; at += size) output.sublist(at, at + size)];
  }

  Future<void> close() => _worker.close();
}
