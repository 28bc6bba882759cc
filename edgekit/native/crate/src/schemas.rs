//! Checking a value against a JSON schema, with the `jsonschema` crate.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind::{AnyOf, OneOfMultipleValid, OneOfNotValid};
use jsonschema::paths::LocationSegment;
use serde_json::{Value, json};

use crate::Result;

const MESSAGE_CHARACTERS: usize = 300;

pub struct Validator(jsonschema::Validator);

impl Validator {
    pub fn new(schema: &Value) -> Result<Self> {
        let options = jsonschema::draft202012::options().should_validate_formats(true);
        let compiled = options.offline().build(&sorted(schema));
        Ok(Self(compiled.map_err(|error| message_of(&error))?))
    }

    pub fn errors(&self, value: &Value) -> Vec<Value> {
        let value = sorted(value);
        let errors = self.0.iter_errors(&value);
        errors.map(|error| described(&error)).collect()
    }
}

/// The wheel keeps no order of keys, and the order decides which fault comes first.
fn sorted(value: &Value) -> Value {
    let mut copy = value.clone();
    copy.sort_all_objects();
    copy
}

fn message_of(error: &ValidationError) -> String {
    error.to_string().chars().take(MESSAGE_CHARACTERS).collect()
}

fn described(error: &ValidationError) -> Value {
    let branches = match error.kind() {
        AnyOf { context } | OneOfMultipleValid { context } | OneOfNotValid { context } => {
            context.as_slice()
        }
        _ => &[],
    };
    let path = error.instance_path().iter().map(|step| match step {
        LocationSegment::Property(key) => json!(key),
        LocationSegment::Index(position) => json!(position),
    });
    json!({
        "path": Vec::from_iter(path),
        "keyword": error.kind().keyword(),
        "message": message_of(error),
        "inner": Vec::from_iter(branches.iter().flatten().map(described)),
    })
}
