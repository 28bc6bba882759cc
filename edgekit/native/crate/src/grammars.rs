//! llguidance has a C API of its own. The library does not export it, but gives its addresses.

use std::ffi::c_char;
use std::ptr::null_mut;

use llguidance::ffi::{self, LlgConstraintInit, LlgMatcher, LlgTokenizer, LlgTokenizerInitV2};

use crate::on_deep_stack;

pub fn address_of(name: &str) -> Option<usize> {
    macro_rules! among {
        ($($function:ident),+ $(,)?) => {
            match name {
                $(stringify!($function) => Some(ffi::$function as *const () as usize),)+
                "llg_new_tokenizer_v2" => Some(new_tokenizer as *const () as usize),
                "llg_validate_grammar" => Some(validate_grammar as *const () as usize),
                "llg_new_matcher" => Some(new_matcher as *const () as usize),
                _ => None,
            }
        };
    }
    among!(
        llg_free_tokenizer,
        llg_clone_matcher,
        llg_free_matcher,
        llg_matcher_get_error,
        llg_matcher_compute_mask_into,
        llg_matcher_compute_ff_tokens,
        llg_matcher_consume_tokens,
        llg_matcher_is_accepting,
        llg_matcher_is_stopped,
    )
}

struct Lent<T>(T);

// SAFETY: the thread that owns the pointers in it waits while the other one uses them.
unsafe impl<T> Send for Lent<T> {}

/// Building a vocabulary recurses for each byte of a token, and a grammar for each of its rules.
fn deeply<T>(work: impl FnOnce() -> T) -> Option<T> {
    let work = Lent(work);
    let result = on_deep_stack(move || Ok(Lent({ work }.0())));
    result.ok().map(|lent| lent.0)
}

unsafe extern "C" fn new_tokenizer(
    init: *const LlgTokenizerInitV2,
    message: *mut c_char,
    room: usize,
) -> *mut LlgTokenizer {
    deeply(|| unsafe { ffi::llg_new_tokenizer_v2(init, message, room) }).unwrap_or(null_mut())
}

unsafe extern "C" fn validate_grammar(
    init: &LlgConstraintInit,
    kind: *const c_char,
    grammar: *const c_char,
    message: *mut c_char,
    room: usize,
) -> i32 {
    deeply(|| unsafe { ffi::llg_validate_grammar(init, kind, grammar, message, room) })
        .unwrap_or(-1)
}

unsafe extern "C" fn new_matcher(
    init: &LlgConstraintInit,
    kind: *const c_char,
    grammar: *const c_char,
) -> *mut LlgMatcher {
    deeply(|| unsafe { ffi::llg_new_matcher(init, kind, grammar) }).unwrap_or(null_mut())
}
