//! Recognises the names of secrets. docs/reference/values.md lists them.

/// A name is a secret's if it has one of these anywhere, once its case and its punctuation are ignored.
const FRAGMENTS: [&str; 18] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "privatekey",
    "signingkey",
    "encryptionkey",
    "cookie",
    "authorization",
    "authorisation",
    "credential",
    "sessionid",
    "sessionkey",
    "bearer",
    "csrf",
];
/// These are too short for that, and count only as whole words.
const WORDS: [&str; 6] = ["auth", "jwt", "otp", "pass", "pw", "pwd"];

/// Returns whether the value of an argument, an attribute or a key with this name may be a secret. If only the
/// value's length is read, `tokens` is taken to be the input of a language model.
pub fn looks_like_a_secret(name: &str, is_length: bool) -> bool {
    let mut words = words_of(name);
    if is_length {
        words.retain(|word| word != "tokens");
    }
    let joined = words.concat();
    FRAGMENTS.iter().any(|fragment| joined.contains(fragment))
        || words.iter().any(|word| WORDS.contains(&word.as_str()))
}

/// Splits a name at its punctuation, its digits and its inner capitals, into words in lower case.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if !letter.is_alphabetic() || letter.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        if letter.is_alphabetic() {
            spaced.extend(letter.to_lowercase());
        }
        follows_lower_case = letter.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_recognised_in_any_spelling() {
        for name in
            ["password2", "HTTP_X_API_KEY", "x-api-key", "accessToken", "COOKIES", "basicAuth", "_pwd"]
        {
            assert!(looks_like_a_secret(name, false) && looks_like_a_secret(name, true), "{name}");
        }
        for name in ["author", "passenger", "key", "session", "HTTP_X_TENANT"] {
            assert!(!looks_like_a_secret(name, false), "{name}");
        }
        assert!(looks_like_a_secret("input_tokens", false) && !looks_like_a_secret("input_tokens", true));
    }
}
