//! Serialization of paths that need not be UTF-8, which serde's own rejects.
//!
//! Every path in stored state or in a protocol message uses `#[serde(with = "stored_path")]`, with `default` if it is
//! optional. A UTF-8 path is a string, and any other is an array of bytes.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum EncodedPath {
    Text(String),
    Bytes(Vec<u8>),
}

/// A field type that contains a path.
pub trait PathField {
    type Encoded: Serialize + DeserializeOwned;

    fn to_encoded(&self) -> Self::Encoded;

    fn from_encoded(encoded: Self::Encoded) -> Self;
}

impl PathField for PathBuf {
    type Encoded = EncodedPath;

    fn to_encoded(&self) -> EncodedPath {
        match self.to_str() {
            Some(text) => EncodedPath::Text(text.into()),
            None => EncodedPath::Bytes(self.as_os_str().as_bytes().into()),
        }
    }

    fn from_encoded(encoded: EncodedPath) -> PathBuf {
        match encoded {
            EncodedPath::Text(text) => text.into(),
            EncodedPath::Bytes(bytes) => OsString::from_vec(bytes).into(),
        }
    }
}

impl<T: PathField> PathField for Option<T> {
    type Encoded = Option<T::Encoded>;

    fn to_encoded(&self) -> Self::Encoded {
        self.as_ref().map(T::to_encoded)
    }

    fn from_encoded(encoded: Self::Encoded) -> Self {
        encoded.map(T::from_encoded)
    }
}

impl<T: Copy + Serialize + DeserializeOwned> PathField for (PathBuf, T) {
    type Encoded = (EncodedPath, T);

    fn to_encoded(&self) -> Self::Encoded {
        (self.0.to_encoded(), self.1)
    }

    fn from_encoded((path, value): Self::Encoded) -> Self {
        (PathBuf::from_encoded(path), value)
    }
}

pub fn serialize<S: Serializer>(field: &impl PathField, serializer: S) -> Result<S::Ok, S::Error> {
    field.to_encoded().serialize(serializer)
}

pub fn deserialize<'de, T: PathField, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Encoded::deserialize(deserializer).map(T::from_encoded)
}

/// Serializes `path` as a string, for JSON that other programs read. Invalid bytes become U+FFFD.
pub fn serialize_lossy<S: Serializer>(
    path: &(impl Clone + Into<Option<PathBuf>>),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let path: Option<PathBuf> = path.clone().into();
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::SessionIdentity;

    #[test]
    fn any_path_round_trips_and_a_utf8_path_is_a_string() {
        for (bytes, expected) in [(&b"/caf\xc3\xa9"[..], r#""/café""#), (b"/\xe9", "[47,233]")] {
            let identity = SessionIdentity {
                transcript: Some(OsString::from_vec(bytes.into()).into()),
                ..SessionIdentity::default()
            };
            let json = serde_json::to_string(&identity).unwrap();
            assert!(json.contains(&format!(r#""transcript":{expected}"#)), "{json}");
            assert_eq!(serde_json::from_str::<SessionIdentity>(&json).unwrap(), identity);
        }
    }
}
