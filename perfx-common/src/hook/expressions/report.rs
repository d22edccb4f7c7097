//! The form in which the helper reports a value.

/// The values of [`ValueHeader::kind`], which say what the event's text holds after the call's token.
pub mod value_kind {
    /// The event has no value. It only says that the call is ending.
    pub const NOTHING: u8 = 0;
    pub const NONE: u8 = 1;
    /// This and the next two kinds have eight bytes.
    pub const BOOL: u8 = 2;
    pub const INTEGER: u8 = 3;
    pub const FLOAT: u8 = 4;
    /// The characters of a string, each of which has as many bytes as the header's argument says.
    pub const STRING: u8 = 5;
    pub const BYTES: u8 = 6;
    /// The address of any other object, and then the name of its class.
    pub const OBJECT: u8 = 7;
    /// The [`super::reason`] is in the low byte of the header's argument, and the index of the step is above that.
    /// The text is the name of the class of the object on which the step failed.
    pub const FAILURE: u8 = 8;
    /// The exception with which the call ends. The text has the name of its class, and then the function and the
    /// file that raised it, each ended by NUL. The header's argument is the line.
    pub const EXCEPTION: u8 = 9;
}

/// The reasons why an expression has no value.
pub mod reason {
    /// The object has no such attribute, key or index.
    pub const MISSING: u8 = 0;
    /// Only running code could give the value, as for a property.
    pub const NEEDS_CODE: u8 = 1;
    /// The step does not apply to an object of this class.
    pub const WRONG_CLASS: u8 = 2;
    /// The integer does not fit in 64 bits.
    pub const TOO_LARGE: u8 = 3;
    /// The variable is unbound, or the call has returned nothing.
    pub const UNBOUND: u8 = 4;
    /// Another thread holds the object's lock.
    pub const LOCKED: u8 = 5;
    /// The object is not in a form that the reader knows, or is beyond one of its bounds.
    pub const UNREADABLE: u8 = 6;
}

/// The detail of an event that reports a value. The event's text begins with the call's token.
///
/// A call has one batch of such events after its start, and one before its end. Either may be missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ValueHeader {
    /// The [`value_kind`].
    pub kind: u8,
    /// The [`super::Read::label`].
    pub label: u8,
    pub is_at_end: bool,
    pub begins_batch: bool,
    /// Whether the text is only the beginning of the value.
    pub is_cut: bool,
    /// A number of up to 28 bits, whose meaning depends on the kind.
    pub argument: u32,
}

impl ValueHeader {
    #[inline]
    pub fn to_detail(self) -> u64 {
        u64::from(self.kind)
            | u64::from(self.label) << 8
            | u64::from(self.is_at_end) << 16
            | u64::from(self.begins_batch) << 17
            | u64::from(self.is_cut) << 18
            | u64::from(self.argument << 4) << 16
    }

    pub fn from_detail(detail: u64) -> Self {
        Self {
            kind: detail as u8,
            label: (detail >> 8) as u8,
            is_at_end: detail >> 16 & 1 == 1,
            begins_batch: detail >> 17 & 1 == 1,
            is_cut: detail >> 18 & 1 == 1,
            argument: (detail >> 20) as u32,
        }
    }
}
