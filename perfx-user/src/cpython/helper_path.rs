//! Puts an expression and a layout in the form that the helper's reader of values takes.

use bytemuck::Zeroable;
use perfx_common::hook::expressions::{self, MAX_NAME_CHARACTERS, Name, ObjectOffsets, Path, step_kind};

use super::expression::{Expression, Step};
use super::layout::Layout;

/// Returns `None` if the expression is beyond the limits that its parser enforces.
pub fn compile(expression: &Expression, takes_length: bool) -> Option<Path> {
    let mut steps = Vec::new();
    let mut rest = &expression.steps[..];
    while let [first, later @ ..] = rest {
        rest = later;
        steps.push(match (first, later) {
            // An instance may have no dict until one is asked for.
            (Step::Attribute(dict), [Step::Key(key), after @ ..]) if dict == "__dict__" => {
                rest = after;
                step(step_kind::STORED_ATTRIBUTE, key, "")?
            }
            (Step::Attribute(name), _) => step(step_kind::ATTRIBUTE, name, "")?,
            (Step::Key(key), _) => step(step_kind::KEY, key, "__getitem__")?,
            (&Step::Index(index), _) => {
                expressions::Step { index, ..step(step_kind::INDEX, "", "__getitem__")? }
            }
        });
    }
    if takes_length {
        steps.push(step(step_kind::LENGTH, "", "__len__")?);
    }
    let mut path = Path::zeroed();
    path.steps.get_mut(..steps.len())?.copy_from_slice(&steps);
    Some(path)
}

/// Returns the expression's step that became step `index` of its path. Returns `None` for a `len()`, or for an
/// index beyond the path.
pub fn source_of_step(expression: &Expression, index: usize) -> Option<&Step> {
    let steps = &expression.steps;
    let is_merged =
        |at: usize| matches!(&steps[at..], [Step::Attribute(dict), Step::Key(_), ..] if dict == "__dict__");
    (0..steps.len()).filter(|&at| !is_merged(at)).nth(index).map(|at| &steps[at])
}

fn step(kind: u32, name: &str, method: &str) -> Option<expressions::Step> {
    Some(expressions::Step { kind, index: 0, name: encode(name)?, method: encode(method)? })
}

fn encode(text: &str) -> Option<Name> {
    let width = match text.chars().max().map_or(0, u32::from) {
        ..=0xff => 1,
        0x100..=0xffff => 2,
        _ => 4,
    };
    let characters = text.chars().count();
    if characters > MAX_NAME_CHARACTERS {
        return None;
    }
    let mut name =
        Name { hash: Name::UNHASHED, characters: characters as u32, width: width as u32, data: [0; _] };
    for (place, character) in name.data.chunks_mut(width).zip(text.chars()) {
        place.copy_from_slice(&u32::from(character).to_le_bytes()[..width]);
    }
    Some(name)
}

pub fn offsets(layout: &Layout) -> ObjectOffsets {
    let Layout { object, class, member, dict, string, .. } = layout;
    let instance = layout.instance.as_ref();
    ObjectOffsets {
        class: object.class,
        first_field: object.first_field,
        length: object.length,
        tuple_items: object.tuple_items,
        list_items: object.list_items,
        bytes_data: object.bytes_data,
        integer_tag: object.integer_tag.unwrap_or(0),
        integer_digits: object.integer_digits,
        class_name: class.name,
        class_flags: class.flags,
        class_basic_size: class.basic_size,
        class_dict: class.dict,
        class_mro: class.mro,
        class_descriptor_get: class.descriptor_get,
        class_dict_offset: class.dict_offset,
        class_shared_keys: class.shared_keys,
        member_definition: member.definition,
        member_kind: member.kind,
        member_offset: member.offset,
        managed_flag: instance.map_or(0, |instance| instance.managed_flag as u32),
        inline_values_flag: instance.and_then(|instance| instance.inline_values_flag).unwrap_or(0) as u32,
        managed_dict: instance.map_or(0, |instance| instance.dict as i32),
        managed_values: instance.and_then(|instance| instance.values).unwrap_or(0) as i32,
        dict_keys: dict.keys,
        dict_values: dict.values,
        keys_size: dict.size,
        keys_kind: dict.kind.unwrap_or(0),
        keys_indices: dict.indices,
        values_items: dict.values_items,
        string_length: string.length,
        string_state: string.state,
        string_ascii_data: string.ascii_data,
        string_compact_data: string.compact_data,
        string_kind_bit: string.kind_bit,
        string_compact_bit: string.compact_bit,
        string_ascii_bit: string.ascii_bit,
    }
}
