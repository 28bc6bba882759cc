//! llguidance has a C API of its own. The library does not export it, but gives its addresses.

use llguidance::ffi;

pub fn address_of(name: &str) -> Option<usize> {
    macro_rules! among {
        ($($function:ident),+ $(,)?) => {
            match name {
                $(stringify!($function) => Some(ffi::$function as *const () as usize),)+
                _ => None,
            }
        };
    }
    among!(
        llg_new_tokenizer_v2,
        llg_free_tokenizer,
        llg_validate_grammar,
        llg_new_matcher,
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
