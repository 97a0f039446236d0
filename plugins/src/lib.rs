//! Write a Mantou plugin as one Rust function.
//!
//! Build a `cdylib` for `wasm32-unknown-unknown`. The same file runs in the server and in the browser.
//!
//! ```
//! use mantou_plugin::{Message, Verdict};
//!
//! mantou_plugin::export!(check);
//!
//! fn check(message: &Message) -> Verdict {
//!     match message.header("table") {
//!         Some(_) => Verdict::accept(),
//!         None => Verdict::reject("an order needs a table"),
//!     }
//! }
//! # fn main() {}
//! ```

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod exports;
mod message;
mod verdict;

pub use message::Message;
pub use verdict::Verdict;

/// Makes a function the plugin of this crate.
///
/// `export!(check)` takes a `fn(&Message) -> Verdict`. `export!(check, Settings)` takes a
/// `fn(&Message, &Settings) -> Verdict`, where `Settings` implements serde's `Deserialize`. Settings are read once,
/// and ones that do not fit the type stop the plugin from loading.
#[macro_export]
macro_rules! export {
    ($check:path) => {
        $crate::export!(|message, _| $check(message), $crate::exports::NoSettings);
    };
    ($check:expr, $settings:ty) => {
        const _: () = {
            ::std::thread_local! {
                static PLUGIN: ::std::cell::RefCell<$crate::exports::Plugin<$settings>> =
                    const { ::std::cell::RefCell::new($crate::exports::Plugin::new()) };
            }

            #[unsafe(no_mangle)]
            extern "C" fn mantou_version(_newest_known: u32) -> u32 {
                $crate::exports::VERSION
            }

            #[unsafe(no_mangle)]
            extern "C" fn mantou_reserve(length: usize) -> *mut u8 {
                PLUGIN.with_borrow_mut(|plugin| plugin.reserve(length))
            }

            #[unsafe(no_mangle)]
            extern "C" fn mantou_configure(length: usize) -> *const u8 {
                PLUGIN.with_borrow_mut(|plugin| plugin.configure(length))
            }

            #[unsafe(no_mangle)]
            extern "C" fn mantou_check(length: usize) -> *const u8 {
                PLUGIN.with_borrow_mut(|plugin| plugin.check(length, $check))
            }
        };
    };
}
