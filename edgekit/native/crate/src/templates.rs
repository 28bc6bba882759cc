//! minijinja with the functions that transformers gives to chat templates.
//!
//! The runtime has written the variables and its guards into each source.

use std::collections::BTreeSet;

use chrono::format::StrftimeItems;
use chrono::{NaiveDate, NaiveDateTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Rest, from_args};
use minijinja::{Environment, Error, ErrorKind, Value as Jinja};
use serde_json::{Value, json};

use crate::python_json::Style;

/// An indent or a separator is repeated for each value, and costs no fuel until the end.
const WIDEST_SPACING: usize = 16;

pub fn render(source: &str, fuel: u64) -> Value {
    let text = environment(fuel).and_then(|engine| engine.render_str(source, ()));
    text.map_or_else(refusal, |text| json!({"text": text}))
}

pub fn undeclared(source: &str) -> Value {
    let names = environment(0).and_then(|engine| {
        Ok(engine
            .template_from_str(source)?
            .undeclared_variables(false))
    });
    names.map_or_else(refusal, |all| json!({"names": BTreeSet::from_iter(all)}))
}

fn environment<'a>(fuel: u64) -> Result<Environment<'a>, Error> {
    let mut engine = Environment::new();
    let mut syntax = SyntaxConfig::builder();
    engine.set_syntax(syntax.trim_blocks(true).lstrip_blocks(true).build()?);
    engine.set_fuel(Some(fuel));
    engine.set_debug(false);
    engine.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    engine.add_filter("truncate", minijinja_contrib::filters::truncate);
    engine.add_filter("_edgekit_json", as_python_writes);
    engine.add_function("cycler", minijinja_contrib::globals::cycler);
    engine.add_function("joiner", minijinja_contrib::globals::joiner);
    engine.add_function("_edgekit_raise", |reason: &str| Err::<(), _>(fault(reason)));
    engine.add_function("_edgekit_now", now);
    engine.remove_global("debug"); // It prints every value, past the runtime's guards.
    Ok(engine)
}

fn refusal(error: Error) -> Value {
    let detail = error.detail().filter(|detail| !detail.is_empty());
    let reason = detail.map_or_else(|| error.kind().to_string(), str::to_owned);
    json!({"error": reason, "is_out_of_fuel": error.kind() == ErrorKind::OutOfFuel})
}

fn fault(reason: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.to_string())
}

fn now(pattern: &str) -> Result<String, Error> {
    let (time, mut text) = (local_time().ok_or(fault("no clock"))?, String::new());
    let formatted = time.format_with_items(StrftimeItems::new_lenient(pattern));
    formatted.write_to(&mut text).map_err(fault)?;
    Ok(text)
}

/// chrono's own clock would link Apple's frameworks, and so need their SDK.
fn local_time() -> Option<NaiveDateTime> {
    // SAFETY: zeros are a valid `tm`, and each pointer is to a local value.
    let local = unsafe {
        let (seconds, mut local) = (libc::time(std::ptr::null_mut()), std::mem::zeroed());
        #[cfg(unix)]
        libc::localtime_r(&seconds, &mut local);
        #[cfg(windows)]
        libc::localtime_s(&mut local, &seconds);
        local
    };
    let (month, day) = (local.tm_mon as u32 + 1, local.tm_mday as u32);
    let date = NaiveDate::from_ymd_opt(local.tm_year + 1900, month, day)?;
    let [hour, minute, second] = [local.tm_hour, local.tm_min, local.tm_sec].map(|n| n as u32);
    date.and_hms_opt(hour, minute, second)
}

/// Rewrites JSON as transformers' `tojson` gives it.
fn as_python_writes(text: &str, given: Rest<Jinja>, named: Kwargs) -> Result<String, Error> {
    let option = |position: usize, name: &str| -> Result<Option<Jinja>, Error> {
        let value = named.get::<Option<Jinja>>(name)?;
        let value = value.or(given.get(position).cloned());
        Ok(value.filter(|value| !value.is_none() && !value.is_undefined()))
    };
    let indent = option(1, "indent")?.map(|indent| match indent.as_i64() {
        Some(width) => " ".repeat(width.clamp(0, WIDEST_SPACING as i64 + 1) as usize),
        None => indent.to_string(),
    });
    let (comma, colon): (String, String) = match option(2, "separators")? {
        Some(pair) => from_args(&Vec::from_iter(pair.try_iter()?))?,
        None if indent.is_some() => (",".into(), ": ".into()),
        None => (", ".into(), ": ".into()),
    };
    let is_too_wide = |spacing: &String| spacing.chars().count() > WIDEST_SPACING;
    if indent.iter().chain([&comma, &colon]).any(is_too_wide) {
        return Err(fault("it builds too large a value"));
    }
    let style = Style {
        is_ascii: option(0, "ensure_ascii")?.is_some_and(|value| value.is_true()),
        sorts_keys: option(3, "sort_keys")?.is_some_and(|value| value.is_true()),
        indent,
        comma,
        colon,
    };
    named.assert_all_used()?;
    style.rewrite(text).map_err(fault)
}
