/// Native memory for one call. The package needs nothing but Dart's own libraries.
library;

import 'dart:convert';
import 'dart:ffi';
import 'dart:io';
import 'dart:typed_data';

import 'exception.dart';

final _libc = Platform.isWindows ? DynamicLibrary.open('ucrtbase.dll') : DynamicLibrary.process();
final _calloc = _libc
    .lookupFunction<Pointer<Void> Function(Size, Size), Pointer<Void> Function(int, int)>('calloc');
final _free = _libc.lookupFunction<Void Function(Pointer<Void>), void Function(Pointer<Void>)>(
  'free',
);
final _strlen = _libc.lookupFunction<Size Function(Pointer<Uint8>), int Function(Pointer<Uint8>)>(
  'strlen',
);

/// Gives zeros, and frees them all at once.
final class Arena implements Allocator {
  final _blocks = <Pointer<Void>>[];

  @override
  Pointer<T> allocate<T extends NativeType>(int byteCount, {int? alignment}) {
    final block = _calloc(byteCount + 1, 1);
    if (block == nullptr) {
      throw const EdgekitException(Failure.outOfMemory, 'There is not enough memory for this.');
    }
    _blocks.add(block);
    return block.cast();
  }

  @override
  void free(Pointer<NativeType> pointer) {}

  void release() => _blocks
    ..forEach(_free)
    ..clear();

  /// Returns a copy that ends with a zero.
  Pointer<Uint8> bytes(Uint8List given) =>
      allocate<Uint8>(given.length)..asTypedList(given.length).setAll(0, given);

  Pointer<Uint8> text(String? given) {
    if (given != null && given.contains('\x00')) {
      throw const EdgekitException(Failure.badArgument, 'A path cannot have a zero character.');
    }
    return given == null ? nullptr : bytes(utf8.encode(given));
  }
}

T using<T>(T Function(Arena arena) work) {
  final arena = Arena();
  try {
    return work(arena);
  } finally {
    arena.release();
  }
}

String? stringAt(Pointer<Uint8> text) =>
    text == nullptr ? null : utf8.decode(text.asTypedList(_strlen(text)), allowMalformed: true);
