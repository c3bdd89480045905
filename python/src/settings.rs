//! Settings given as keywords.

use persica::Settings;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyList, PyTuple};

use crate::errors::{OrRaise, refuse};

/// The environment's settings, overridden by each keyword that is not `None`.
pub fn from_keywords(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Settings> {
    let mut settings = Settings::from_env().or_raise()?;
    for (name, value) in keywords.into_iter().flatten() {
        let name: String = name.extract()?;
        if value.is_none() {
            // The name is still checked.
            settings.get(&name).or_raise()?;
        } else {
            settings = settings.set(&name, &text(&name, &value)?).or_raise()?;
        }
    }
    Ok(settings)
}

fn text(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    if let Ok(flag) = value.cast::<PyBool>() {
        return Ok(if flag.is_true() { "on" } else { "off" }.into());
    }
    if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        let items = value.try_iter()?.map(|item| item?.str()?.extract());
        return Ok(items.collect::<PyResult<Vec<String>>>()?.join(","));
    }
    if value.is_instance_of::<PyBytes>() {
        // Its `str` would be a different secret from the same bytes in the environment.
        return Err(refuse(format!("the setting {name} is text, not bytes. Use .decode() or .hex()")));
    }
    value.str()?.extract()
}
