//! Protobuf without a schema: fields by their number.

/// A string or a nested message.
pub fn field(tag: u64, content: &[u8]) -> Vec<u8> {
    [
        &varint(tag << 3 | 2),
        &varint(content.len() as u64),
        content,
    ]
    .concat()
}

pub fn number(tag: u64, value: u64) -> Vec<u8> {
    [varint(tag << 3), varint(value)].concat()
}

fn varint(value: u64) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], varint(value >> 7)].concat(),
    }
}

fn take_varint(bytes: &mut &[u8]) -> u64 {
    match *bytes.split_off_first().expect("a whole message") {
        last @ ..0x80 => last.into(),
        byte => u64::from(byte & 0x7f) | take_varint(bytes) << 7,
    }
}

/// Each field's tag, its number or length, and its content.
pub struct Message(Vec<(u64, u64, Vec<u8>)>);

impl Message {
    pub fn parse(mut bytes: &[u8]) -> Self {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let (key, value) = (take_varint(&mut bytes), take_varint(&mut bytes));
            let length = if key & 7 == 2 { value as usize } else { 0 };
            fields.push((key >> 3, value, bytes.split_off(..length).unwrap().to_vec()));
        }
        Self(fields)
    }

    fn all(&self, tag: u64) -> impl Iterator<Item = &(u64, u64, Vec<u8>)> {
        self.0.iter().filter(move |field| field.0 == tag)
    }

    pub fn number(&self, tag: u64) -> u64 {
        self.all(tag).next().map_or(0, |field| field.1)
    }

    pub fn nested(&self, tag: u64) -> Self {
        Self::parse(self.all(tag).next().map_or(&[], |field| &field.2))
    }

    /// Every value of one field, under another tag.
    pub fn copy(&self, from: u64, to: u64) -> Vec<u8> {
        self.all(from).flat_map(|it| field(to, &it.2)).collect()
    }
}
