//! Parses the kinds of value that the options of several commands take.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "expected a number and a unit, such as 500us, 50ms, 1.5s or 2m".to_owned())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let length = duration(text)?;
    if length.is_zero() {
        return Err("must be longer than zero".to_owned());
    }
    Ok(length)
}

/// Parses a positive duration, in which a number without a unit means seconds.
pub fn duration_or_seconds(text: &str) -> Result<Duration, String> {
    if text.parse::<f64>().is_ok() { positive_duration(&format!("{text}s")) } else { positive_duration(text) }
}

pub fn percent(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => Err("expected a percentage, such as 10".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        let micros = |text| duration(text).ok().map(|length| length.as_micros());
        assert_eq!(
            ["1.5s", "50 ms", "500us", "500µs", "2m"].map(micros),
            [1_500_000, 50_000, 500, 500, 120_000_000].map(Some)
        );
        assert_eq!(["10", "-1s", "1,5s", ""].map(micros), [None; 4]);
        assert!(positive_duration("0s").is_err());
    }
}
