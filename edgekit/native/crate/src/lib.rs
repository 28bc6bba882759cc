//! The C face of the text libraries, which `text/crate.h` declares.
//!
//! In Python, `edgekit/binding/libraries` answers the same questions with the libraries' wheels,
//! so a change here needs its twin there.

mod grammars;
mod python_json;
mod schemas;
mod templates;
mod tokenizer;

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{slice, thread};

use serde::Deserialize;
use serde_json::{Value, json};

use schemas::Validator;
use tokenizer::Tokenizer;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// An app's thread may have half a megabyte. Only the pages that are used take memory.
const DEEP_STACK_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Libraries {
    definition: Vec<u8>,
    tokenizer: Option<Tokenizer>,
    respelled: Option<(Value, Tokenizer)>,
    validator: Option<(Value, Validator)>,
    last_answer: String,
}

impl Libraries {
    fn answer(&mut self, question: &Value) -> Result<Value> {
        let text = |key: &str| question[key].as_str().ok_or(format!("{key} is not a text"));
        Ok(match text("ask")? {
            "decode" => {
                let lists = Vec::<Vec<u32>>::deserialize(&question["lists"])?;
                let tokenizer = self.tokenizer()?;
                let texts = lists.iter().map(|ids| tokenizer.decode(ids));
                json!({"texts": texts.collect::<Result<Vec<_>>>()?})
            }
            "encode" => {
                let tokenizer = self.tokenizer_for(question)?;
                json!({"ids": tokenizer.encode(text("text")?, question["adds_special"] == true)?})
            }
            "added_tokens" => json!({"tokens": self.tokenizer_for(question)?.added_tokens()}),
            "ids_of" => {
                let tokens = Vec::<&str>::deserialize(&question["tokens"])?;
                let tokenizer = self.tokenizer()?;
                json!({"ids": Vec::from_iter(tokens.iter().map(|token| tokenizer.id_of(token)))})
            }
            "vocabulary" => {
                let tokenizer = self.tokenizer()?;
                json!({"tokens": tokenizer.spellings(), "decoder": tokenizer.decoder()})
            }
            "lower_case" => json!({"text": text("text")?.to_lowercase()}),
            "render" => {
                let (source, fuel) = (text("source")?, u64::deserialize(&question["fuel"])?);
                on_deep_stack(|| Ok(templates::render(source, fuel)))?
            }
            "undeclared" => on_deep_stack(|| Ok(templates::undeclared(text("source")?)))?,
            "validate" => on_deep_stack(|| {
                let validator = self.validator_for(&question["schema"])?;
                Ok(json!({"errors": validator.errors(&question["value"])}))
            })?,
            "grammar_functions" => {
                let names = Vec::<&str>::deserialize(&question["names"])?;
                json!({"addresses": Vec::from_iter(names.into_iter().map(grammars::address_of))})
            }
            other => return Err(format!("{other} is not a question").into()),
        })
    }

    fn tokenizer(&mut self) -> Result<&Tokenizer> {
        if self.definition.is_empty() {
            return Err("The model has no tokenizer.".into());
        }
        let tokenizer = match self.tokenizer.take() {
            Some(tokenizer) => tokenizer,
            None => on_deep_stack(|| Tokenizer::new(&self.definition))?,
        };
        Ok(self.tokenizer.insert(tokenizer))
    }

    fn tokenizer_for(&mut self, question: &Value) -> Result<&Tokenizer> {
        let spellings = &question["spellings"];
        if spellings.as_object().is_none_or(|all| all.is_empty()) {
            return self.tokenizer();
        }
        let tokenizer = match self.respelled.take().filter(|(key, _)| key == spellings) {
            Some((_, tokenizer)) => tokenizer,
            None => on_deep_stack(|| Tokenizer::respelled(&self.definition, spellings))?,
        };
        Ok(&self.respelled.insert((spellings.clone(), tokenizer)).1)
    }

    fn validator_for(&mut self, schema: &Value) -> Result<&Validator> {
        let validator = match self.validator.take().filter(|(key, _)| key == schema) {
            Some((_, validator)) => validator,
            None => Validator::new(schema)?,
        };
        Ok(&self.validator.insert((schema.clone(), validator)).1)
    }
}

/// Runs work that recurses as deep as its input is nested.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(DEEP_STACK_BYTES);
        let worker = builder.spawn_scoped(scope, work)?;
        worker.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn answer_to(libraries: &mut Libraries, question: &CStr) -> Result<String> {
    let mut reader = serde_json::Deserializer::from_slice(question.to_bytes());
    reader.disable_recursion_limit(); // The runtime has its own, which is twice serde's.
    let question = Value::deserialize(&mut reader)?;
    Ok(libraries.answer(&question)?.to_string())
}

/// # Safety
/// `tokenizer` is NULL, or points at `size_bytes` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edgekit_text_open(
    tokenizer: *const u8,
    size_bytes: usize,
) -> Box<Libraries> {
    let mut libraries = Box::<Libraries>::default();
    if !tokenizer.is_null() {
        libraries.definition = unsafe { slice::from_raw_parts(tokenizer, size_bytes) }.to_vec();
    }
    libraries
}

#[unsafe(no_mangle)]
pub extern "C" fn edgekit_text_close(libraries: Option<Box<Libraries>>) {
    let close = move || {
        drop(libraries);
        Ok(())
    };
    let _ = catch_unwind(AssertUnwindSafe(|| on_deep_stack(close)));
}

/// # Safety
/// `question` ends with a zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edgekit_text_answer(
    libraries: &mut Libraries,
    question: *const c_char,
) -> *const c_char {
    let question = unsafe { CStr::from_ptr(question) };
    let answer = catch_unwind(AssertUnwindSafe(|| answer_to(libraries, question)));
    let answer = answer.unwrap_or_else(|panic| {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let cause = owned.or(panic.downcast_ref::<&str>().copied());
        Err(format!("a text library failed: {}", cause.unwrap_or("it panicked")).into())
    });
    libraries.last_answer =
        answer.unwrap_or_else(|error| json!({"error": error.to_string()}).to_string()) + "\0";
    libraries.last_answer.as_ptr().cast()
}
