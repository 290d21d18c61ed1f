//! What an unquoted YAML scalar means to kubectl, which follows YAML 1.1 without its dates and
//! base-60 numbers.

use serde_json::{Number, Value};

/// Fails for a value that JSON cannot hold.
pub(crate) fn resolve(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" => return Err("not-a-number is no value for Kubernetes"),
        _ if matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => {
            return Err("infinity is no value for Kubernetes");
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    // After a leading dot, kubectl takes an underscore only between two digits.
    let is_digit_group = |part: &str| part.ends_with(|last: char| last.is_ascii_digit());
    if text.starts_with('.') && !text.split('_').all(is_digit_group) {
        return None;
    }
    let bare = text.replace('_', "");
    integer(&bare).or_else(|| float(&bare))
}

fn integer(text: &str) -> Option<Number> {
    let (digits, radix) = match unsigned(text).as_bytes() {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        [b'0', b'b' | b'B', digits @ ..] => (digits, 2),
        [b'0', b'o' | b'O', digits @ ..] | [b'0', digits @ ..] => (digits, 8),
        digits => (digits, 10),
    };
    let digits = str::from_utf8(digits)
        .ok()
        .filter(|digits| !digits.starts_with(['+', '-']))?;
    let size = i128::from_str_radix(digits, radix).ok()?;
    Number::from_i128(if text.starts_with('-') { -size } else { size })
}

fn float(text: &str) -> Option<Number> {
    let float = Number::from_f64(text.parse().ok()?)?;
    // Go writes 1.0 and 1e3 as 1 and 1000, so they are accepted where an integer is wanted.
    let whole = float
        .as_f64()?
        .to_string()
        .parse()
        .ok()
        .and_then(Number::from_i128);
    Some(whole.unwrap_or(float))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let cases = json!({
            "yes": true, "on": true, "N": false, "yEs": "yEs", "~": null, "nil": "nil",
            "0644": 420, "0o17": 15, "0x1F": 31, "-0b11": -3, "089": 89, "1_000": 1000, "0": 0,
            "1.0": 1, "1e3": 1000, ".5": 0.5, "1.10": 1.1, "+1": 1,
            "12:30": "12:30", "=": "=", "2024-01-02": "2024-01-02", "1.2.3": "1.2.3",
            "-inf": "-inf", "0x": "0x", "--1": "--1", "10m": "10m", "1e999": "1e999",
        });
        for (text, expected) in cases.as_object().unwrap() {
            assert_eq!(&resolve(text).unwrap(), expected, "{text}");
        }
        assert!(resolve("-.inf").is_err());
    }
}
