//! The `tokenizers` crate, with the parts of a `tokenizer.json` that it does not show.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::{DecodeOptions, EncodeOptions};

use crate::Result;

const MOST_IDS: f64 = 4_194_304.0;

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
    special: bool,
}

#[derive(Deserialize)]
struct Parts {
    added_tokens: Option<Vec<AddedToken>>,
    #[serde(default)]
    decoder: Value,
    model: Option<Model>,
}

#[derive(Deserialize)]
struct Model {
    /// This is an object of ids, or a list.
    vocab: Option<Value>,
}

impl Parts {
    /// The library makes a table up to the highest id, and a failed allocation ends the process.
    fn check_ids(&mut self) -> Result<()> {
        let vocabulary = self.model.take().and_then(|model| model.vocab);
        let by_token = vocabulary.as_ref().and_then(Value::as_object).into_iter();
        let own = by_token.flat_map(|ids| ids.values().filter_map(Value::as_f64));
        let added = self
            .added_tokens
            .iter()
            .flatten()
            .map(|token| token.id.into());
        if own.chain(added).any(|id| id >= MOST_IDS) {
            return Err("it has an id above the limit of 4,194,304.".into());
        }
        Ok(())
    }
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    parts: Parts,
}

impl Tokenizer {
    pub fn new(definition: &[u8]) -> Result<Self> {
        let read = || -> Result<Self> {
            // serde limits the depth, so the library gets no file that is nested without end.
            let mut parts: Parts = serde_json::from_slice(definition)?;
            parts.check_ids()?;
            let inner = tokenizers::from_bytes(definition)?;
            Ok(Self { inner, parts })
        };
        read().map_err(|error| format!("tokenizer.json is not a usable tokenizer: {error}").into())
    }

    /// Reads a definition with other spellings for its added tokens, which may change their ids.
    pub fn respelled(definition: &[u8], spellings: &Value) -> Result<Self> {
        let mut definition: Value = serde_json::from_slice(definition)?;
        let tokens = definition.get_mut("added_tokens");
        for token in tokens.and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(other) = token["content"].as_str().and_then(|old| spellings.get(old)) {
                token["content"] = other.clone();
            }
        }
        Self::new(definition.to_string().as_bytes())
    }

    pub fn encode(&self, text: &str, adds_special: bool) -> Result<Vec<u32>> {
        let whole = EncodeOptions::default()
            .without_padding()
            .without_truncation();
        let options = whole.with_add_special_tokens(adds_special);
        let encodings = self.inner.encode(text, &options).wait()?;
        Ok(encodings[0].ids().to_vec())
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, &DecodeOptions::default())
    }

    pub fn id_of(&self, spelling: &str) -> Option<u32> {
        self.inner.token_to_id(spelling)
    }

    pub fn added_tokens(&self) -> Vec<Value> {
        let listed = self.parts.added_tokens.iter().flatten();
        let described = |token: &AddedToken| {
            let id = self.id_of(&token.content).unwrap_or(0);
            json!({"id": id, "spelling": token.content, "special": token.special})
        };
        let named = listed.filter(|token| !token.content.is_empty());
        named.map(described).collect()
    }

    /// Returns the token of each id up to the highest.
    pub fn spellings(&self) -> Vec<Option<String>> {
        let highest = self.inner.get_vocab(true).map(|(_, id)| id).max();
        let ids = 0..highest.map_or(0, |id| id + 1);
        ids.map(|id| self.inner.id_to_token(id)).collect()
    }

    pub fn decoder(&self) -> &Value {
        &self.parts.decoder
    }
}
