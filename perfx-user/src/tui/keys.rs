//! Reads keys from what a terminal sends.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// So many rows down, or up.
    Move(isize),
    Enter,
    Letter(u8),
}

const PAGE: isize = 10;
const ESCAPE: u8 = 0x1b;
const LONGEST_SEQUENCE: usize = 32;

/// A sequence can come in pieces, and no part of it may pass for a letter.
#[derive(Default)]
pub struct Keyboard {
    sequence: Vec<u8>,
}

impl Keyboard {
    pub fn hear(&mut self, byte: u8) -> Option<Key> {
        match (self.sequence.as_slice(), byte) {
            (_, ESCAPE) => self.sequence = vec![ESCAPE],
            ([ESCAPE], b'[' | b'O') | ([_, _, ..], 0x20..=0x3f) if self.sequence.len() < LONGEST_SEQUENCE => {
                self.sequence.push(byte);
            }
            _ => {
                return match (std::mem::take(&mut self.sequence).as_slice(), byte) {
                    ([_, _], b'A') | ([] | [_], b'k') => Some(Key::Move(-1)),
                    ([_, _], b'B') | ([] | [_], b'j') => Some(Key::Move(1)),
                    ([_, _, b'5'], b'~') => Some(Key::Move(-PAGE)),
                    ([_, _, b'6'], b'~') => Some(Key::Move(PAGE)),
                    ([_, _], b'H') | ([_, _, b'1'], b'~') => Some(Key::Move(isize::MIN)),
                    ([_, _], b'F') | ([_, _, b'4'], b'~') => Some(Key::Move(isize::MAX)),
                    ([] | [_], b'\r' | b'\n') => Some(Key::Enter),
                    ([] | [_], _) => Some(Key::Letter(byte.to_ascii_lowercase())),
                    _ => None,
                };
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_sequence_is_a_letter() {
        let mut keyboard = Keyboard::default();
        let keys: Vec<Key> = b"\x1b[A\x1bOB\x1bOQ\x1b[1;5q\x1b[6~\r\x1bQ"
            .iter()
            .filter_map(|&byte| keyboard.hear(byte))
            .collect();
        assert_eq!(keys, [Key::Move(-1), Key::Move(1), Key::Move(PAGE), Key::Enter, Key::Letter(b'q')]);
    }
}
