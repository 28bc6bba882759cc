/// An isolate that owns one model, and runs its calls one after the other.
library;

import 'dart:async';
import 'dart:isolate';

import 'exception.dart';
import 'messages.dart';
import 'native.dart';
import 'native_model.dart';
import 'options.dart';
import 'pictures.dart';

/// A job that has been sent to a worker.
typedef Task = ({Future<Outcome> outcome, void Function() stop});

enum _Order { clone, close }

/// A call is answered on its own port, which also names it: with any chunks, and then with this.
typedef _Answer = ({Object? value, Object? error});

const _classesByTask = {
  'text': 'TextModel',
  'embedding': 'Embedder',
  'classification': 'Classifier',
  'detection': 'Detector',
  'segmentation': 'Segmenter',
  'image-to-image': 'ImageModel',
};

final class Worker {
  Worker._(this._inbox, this.info, this._library) {
    _closer.attach(this, _inbox, detach: this);
  }

  /// Opens a bundle, and refuses one for another task.
  static Future<Worker> open(String folder, LoadOptions options, String task) async {
    final worker = await _spawn(folder, options), found = worker.info.task;
    if (found == task) return worker;
    await worker.close();
    final remedy = _classesByTask[found] ?? 'Python, Kotlin or C';
    throw EdgekitException(Failure.unsupported, '$folder is a model for $found. Use $remedy.');
  }

  /// The model is opened from a folder, or else is the clone at an address.
  static Future<Worker> _spawn(Object source, LoadOptions options) async {
    final (inbox, info) = await _answered<(SendPort, Info)>(
      (port) => Isolate.spawn(_serve, (port, source, options), debugName: 'edgekit'),
    );
    return Worker._(inbox, info, options.library);
  }

  static final _closer = Finalizer<SendPort>((inbox) => inbox.send((null, _Order.close)));

  final SendPort _inbox;
  final Info info;
  final String? _library;
  Future<void>? _closing;

  Task start(
    String kind,
    String request, {
    List<Picture> pictures = const [],
    int outputCount = 0,
    int byteCount = 0,
    String? path,
    void Function(Json chunk)? onChunk,
  }) {
    final Work work = (
      kind: kind,
      request: request,
      pictures: pictures,
      outputCount: outputCount,
      byteCount: byteCount,
      path: path,
    );
    SendPort? name;
    final outcome = _answered<Outcome>(
      (port) => _send(name = port, work),
      onChunk: onChunk,
      stop: () => _inbox.send(name),
    );
    return (outcome: outcome, stop: () => _inbox.send(name));
  }

  Future<Worker> clone() async {
    final address = await _answered<int>((port) => _send(port, _Order.clone));
    return _spawn(address, LoadOptions(library: _library));
  }

  /// Stops every job, and frees the model.
  Future<void> close() {
    _closer.detach(this);
    return _closing ??= _answered<void>((port) => _send(port, _Order.close));
  }

  void _send(SendPort port, Object order) {
    if (_closing != null) throw StateError('The model has been closed.');
    _inbox.send((port, order));
  }
}

/// Sends a call, and waits for its answer. If `onChunk` throws, the call is stopped.
Future<T> _answered<T>(
  FutureOr<void> Function(SendPort port) send, {
  void Function(Json chunk)? onChunk,
  void Function()? stop,
}) async {
  final port = ReceivePort();
  try {
    await send(port.sendPort);
    await for (final message in port) {
      if (message case (:final Object? value, :final Object? error)) {
        return error == null ? value as T : Error.throwWithStackTrace(error, StackTrace.current);
      }
      onChunk?.call(message as Json);
    }
    throw StateError('The worker gave no answer.');
  } catch (_) {
    stop?.call();
    rethrow;
  } finally {
    port.close();
  }
}

Future<void> _answer(SendPort? port, FutureOr<Object?> Function() work) async {
  _Answer answer;
  try {
    answer = (value: await work(), error: null);
  } catch (error) {
    answer = (value: null, error: error);
  }
  port?.send(answer);
}

Future<void> _serve((SendPort, Object, LoadOptions) start) {
  final (ready, source, options) = start;
  return _answer(ready, () {
    final model = source is int
        ? NativeModel.at(Library(options.library), source)
        : NativeModel.open(source as String, options);
    return (_takeOrders(model), model.info);
  });
}

SendPort _takeOrders(NativeModel model) {
  final inbox = ReceivePort(), wanted = <SendPort>{};
  var queue = Future<void>.value();

  FutureOr<Object?> carryOut(SendPort? port, Object order) async {
    if (order is Work) {
      return model
          .run(order, port!.send, () => !wanted.contains(port))
          .whenComplete(() => wanted.remove(port));
    }
    if (order == _Order.clone) return model.clone();
    model.close();
    inbox.close();
    return null;
  }

  inbox.listen((message) {
    if (message case (final SendPort? port, final Object order)) {
      if (order is Work) wanted.add(port!);
      // A model that was merely dropped first ends the replies that are still being read.
      if (order == _Order.close && port != null) wanted.clear();
      queue = queue.then((_) => _answer(port, () => carryOut(port, order)));
    } else {
      wanted.remove(message);
    }
  });
  return inbox.sendPort;
}
