//! Mantou.
