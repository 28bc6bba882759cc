/// Runs edgekit's language and embedding bundles, off the UI isolate.
///
/// The app must ship the native library that `edgekit library --text` writes.
library;

export 'src/embedder.dart';
export 'src/exception.dart';
export 'src/messages.dart';
export 'src/options.dart';
export 'src/replies.dart';
export 'src/text_model.dart';
