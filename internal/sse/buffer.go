package sse

// Buffer holds encoded events until they are sent. The zero value is empty.
type Buffer struct{ encoded []byte }

// AddEvent appends an event. It omits name and id if they are empty, and neither may contain a line break.
// data is JSON, in which a line break is only white space, so each becomes a space.
func (b *Buffer) AddEvent(name, id string, data []byte) {
	b.addField("event: ", name)
	b.addField("id: ", id)
	b.encoded = append(b.encoded, "data: "...)
	b.encoded = append(b.encoded, data...)
	for i := len(b.encoded) - len(data); i < len(b.encoded); i++ {
		if b.encoded[i] == '\n' || b.encoded[i] == '\r' {
			b.encoded[i] = ' '
		}
	}
	b.encoded = append(b.encoded, "\n\n"...)
}

func (b *Buffer) addField(prefix, value string) {
	if value != "" {
		b.encoded = append(b.encoded, prefix...)
		b.encoded = append(b.encoded, value...)
		b.encoded = append(b.encoded, '\n')
	}
}

// AddKeepAlive appends a comment, which clients ignore.
func (b *Buffer) AddKeepAlive() { b.encoded = append(b.encoded, ": keep-alive\n\n"...) }

// TakeBytes empties the buffer and returns its content, which is valid until the next event is added.
func (b *Buffer) TakeBytes() []byte {
	encoded := b.encoded
	b.encoded = b.encoded[:0]
	return encoded
}
