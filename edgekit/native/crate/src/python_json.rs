//! JSON as Python's `json.dumps` writes it, which is what models saw in their training.

use std::borrow::Cow;

use hifijson::token::Lex;
use hifijson::value::{Value, parse_unbounded};

type Json<'a> = Value<&'a str, Cow<'a, str>>;

pub struct Style {
    pub is_ascii: bool,
    pub sorts_keys: bool,
    pub indent: Option<String>,
    pub comma: String,
    pub colon: String,
}

impl Style {
    /// Reads with hifijson, which keeps all the digits of a long integer.
    pub fn rewrite(&self, text: &str) -> Result<String, hifijson::Error> {
        let mut lexer = hifijson::SliceLexer::new(text.as_bytes());
        let value = lexer.exactly_one(Lex::ws_peek, parse_unbounded)?;
        let mut written = String::new();
        self.write(&mut written, value, 0);
        Ok(written)
    }

    fn write(&self, to: &mut String, value: Json, depth: usize) {
        let (brackets, mut members) = match value {
            Value::Array(items) => ("[]", Vec::from_iter(items.into_iter().map(|v| (None, v)))),
            Value::Object(all) => ("{}", all.into_iter().map(|(k, v)| (Some(k), v)).collect()),
            Value::String(text) => return self.write_string(to, &text),
            Value::Number((digits, parts)) if !parts.is_int() => return write_float(to, digits),
            word => return to.push_str(&word.to_string()),
        };
        if self.sorts_keys {
            members.sort_by(|one, other| one.0.cmp(&other.0));
        }
        to.push_str(&brackets[..1]);
        let count = members.len();
        for (position, (key, member)) in members.into_iter().enumerate() {
            self.start_line(to, depth + 1);
            if let Some(key) = key {
                self.write_string(to, &key);
                to.push_str(&self.colon);
            }
            self.write(to, member, depth + 1);
            if position + 1 < count {
                to.push_str(&self.comma);
            } else {
                self.start_line(to, depth);
            }
        }
        to.push_str(&brackets[1..]);
    }

    fn start_line(&self, to: &mut String, depth: usize) {
        if let Some(indent) = &self.indent {
            to.push('\n');
            to.push_str(&indent.repeat(depth));
        }
    }

    fn write_string(&self, to: &mut String, text: &str) {
        for letter in serde_json::Value::from(text).to_string().chars() {
            if self.is_ascii && letter > '~' {
                let mut units = [0; 2];
                let units = letter.encode_utf16(&mut units).iter();
                to.extend(units.map(|unit| format!("\\u{unit:04x}")));
            } else {
                to.push(letter);
            }
        }
    }
}

/// Rust's debug form is Python's `repr`, but that Python gives an exponent a sign and two digits.
fn write_float(to: &mut String, digits: &str) {
    let shortest = format!("{:?}", digits.parse().unwrap_or(f64::NAN));
    to.push_str(&match shortest.split_once('e') {
        Some((mantissa, power)) => format!("{mantissa}e{:+03}", power.parse().unwrap_or(0)),
        None => shortest,
    });
}
