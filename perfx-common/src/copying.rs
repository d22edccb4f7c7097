//! Recognises the instructions that an armed watchpoint slows down on some CPUs.

/// Whether the x86-64 code in `bytes` starts with `rep movs` or `rep stos`.
#[inline(always)]
pub fn is_bulk_copy(bytes: [u8; 3]) -> bool {
    const REP: u8 = 0xf3;
    const OPERAND_SIZE: u8 = 0x66;
    let is_move_or_store = |opcode| matches!(opcode, 0xa4 | 0xa5 | 0xaa | 0xab);
    match bytes {
        [REP, 0x40..=0x4f | OPERAND_SIZE, opcode] | [OPERAND_SIZE, REP, opcode] | [REP, opcode, _] => {
            is_move_or_store(opcode)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::is_bulk_copy;

    #[test]
    fn only_repeated_moves_and_stores_count() {
        let (movsb, stosq, movsw) = ([0xf3, 0xa4, 0xc3], [0xf3, 0x48, 0xab], [0x66, 0xf3, 0xa5]);
        let (endbr64, pause, cmpsb) = ([0xf3, 0x0f, 0x1e], [0xf3, 0x90, 0xa4], [0xf3, 0xa6, 0]);
        assert!([movsb, stosq, movsw].into_iter().all(is_bulk_copy));
        assert!(![endbr64, pause, cmpsb, [0xa4; 3]].into_iter().any(is_bulk_copy));
    }
}
