//! perfx writes its results safely, in formats that other tools can read.

mod damaged_results;
mod data_safety;
mod files;
mod first_release_keys;
mod formats;
mod html;
mod live_view;
mod otlp;
mod prometheus;
mod verbose_log;
mod warning_codes;
