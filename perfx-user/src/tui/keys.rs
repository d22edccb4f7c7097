//! Decodes the bytes that a terminal sends into keys.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// Moves the selection down by this many rows, or up if the number is negative.
    Move(isize),
    Enter,
    Letter(u8),
}

const PAGE_ROWS: isize = 10;
const ESCAPE: u8 = 0x1b;
const MAX_SEQUENCE_BYTES: usize = 32;

/// Decodes keys one byte at a time. It buffers an unfinished escape sequence, because a sequence can arrive
/// in pieces and its bytes must not be mistaken for typed letters.
#[derive(Default)]
pub struct KeyDecoder {
    sequence: Vec<u8>,
}

impl KeyDecoder {
    /// Takes the next byte, and returns the key if the byte completes one.
    pub fn push_byte(&mut self, byte: u8) -> Option<Key> {
        if byte == ESCAPE {
            self.sequence = vec![ESCAPE];
            return None;
        }
        let continues_sequence = match self.sequence.len() {
            0 | MAX_SEQUENCE_BYTES.. => false,
            1 => matches!(byte, b'[' | b'O'),
            // These are the parameter bytes and the intermediate bytes of a control sequence.
            _ => matches!(byte, 0x20..=0x3f),
        };
        if continues_sequence {
            self.sequence.push(byte);
            return None;
        }
        match std::mem::take(&mut self.sequence).as_slice() {
            [] | [_] => Some(plain_key(byte)),
            [_, _, parameters @ ..] => special_key(parameters, byte),
        }
    }
}

fn plain_key(byte: u8) -> Key {
    match byte {
        b'k' => Key::Move(-1),
        b'j' => Key::Move(1),
        b'\r' | b'\n' => Key::Enter,
        _ => Key::Letter(byte.to_ascii_lowercase()),
    }
}

/// Decodes the sequences of the up and down arrows, Page Up, Page Down, Home and End.
fn special_key(parameters: &[u8], final_byte: u8) -> Option<Key> {
    let rows = match (parameters, final_byte) {
        (b"", b'A') => -1,
        (b"", b'B') => 1,
        (b"5", b'~') => -PAGE_ROWS,
        (b"6", b'~') => PAGE_ROWS,
        (b"", b'H') | (b"1", b'~') => isize::MIN,
        (b"", b'F') | (b"4", b'~') => isize::MAX,
        _ => return None,
    };
    Some(Key::Move(rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_sequence_is_a_letter() {
        let mut decoder = KeyDecoder::default();
        let keys: Vec<Key> = b"\x1b[A\x1bOB\x1bOQ\x1b[1;5q\x1b[6~\r\x1bQ"
            .iter()
            .filter_map(|&byte| decoder.push_byte(byte))
            .collect();
        assert_eq!(keys, [Key::Move(-1), Key::Move(1), Key::Move(PAGE_ROWS), Key::Enter, Key::Letter(b'q')]);
    }
}
