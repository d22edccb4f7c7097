//! TEMPORARY: this has moved to `provision::apt`.
