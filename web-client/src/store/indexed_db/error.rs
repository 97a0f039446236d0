//! Sorts IndexedDB's errors by what they say about the stored data.

use indexed_db_futures::error::{Error, JSError, OpenDbError};
use web_sys::DomException;

pub type Result<T> = std::result::Result<T, StoreError>;

pub enum StoreError {
    /// The quota is used up, and the transaction left nothing behind.
    Full,
    /// Stored data is gone, so trying again is of no use.
    Lost(String),
    /// Anything else. A write may have landed or not, so it takes another attempt to know.
    Uncertain(String),
}

impl StoreError {
    pub fn reason(self) -> String {
        match self {
            Self::Full => "the browser's storage quota is exceeded (QuotaExceededError)".into(),
            Self::Lost(reason) | Self::Uncertain(reason) => reason,
        }
    }

    /// For a step that must not count as refused: a full quota becomes a reason to try again.
    pub fn never_full(self) -> Self {
        if matches!(self, Self::Full) { Self::Uncertain(self.reason()) } else { self }
    }
}

// These avoid the errors' `Display`, which would add the formatting of every kind of value to the download.
impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        let exception = match error {
            Error::DomException(exception) => DomException::from(exception),
            Error::Unknown(JSError::Error(error)) => return Self::Uncertain(error.message().into()),
            _ => return Self::Uncertain("IndexedDB failed".into()),
        };
        match exception.name().as_str() {
            "QuotaExceededError" => Self::Full,
            "NotReadableError" => Self::Lost(exception.message()),
            _ => Self::Uncertain(exception.message()),
        }
    }
}

impl From<OpenDbError> for StoreError {
    fn from(error: OpenDbError) -> Self {
        match error {
            OpenDbError::Base(error) => error.into(),
            _ => Self::Uncertain("the browser does not allow IndexedDB here".into()),
        }
    }
}
