package main

import "encoding/binary"

// Message is a protobuf message on the wire, whose fields are all varints or length-delimited.
type Message []byte

func (m Message) all(field uint64) (values []Message) {
	for len(m) > 0 {
		tag, tagBytes := binary.Uvarint(m)
		number, numberBytes := binary.Uvarint(m[tagBytes:])
		if m = m[tagBytes+numberBytes:]; tag&7 == 2 {
			if tag>>3 == field {
				values = append(values, m[:number])
			}
			m = m[number:]
		}
	}
	return values
}

// text follows these fields from the outermost message in.
func (m Message) text(fields ...uint64) string {
	for _, field := range fields {
		values := m.all(field)
		if values == nil {
			return ""
		}
		m = values[0]
	}
	return string(m)
}

func (m Message) with(field uint64, value string) Message {
	return append(m.varints(field<<3|2, uint64(len(value))), value...)
}

func (m Message) withNumber(field, value uint64) Message {
	return m.varints(field<<3, value)
}

func (m Message) varints(tag, value uint64) Message {
	return binary.AppendUvarint(binary.AppendUvarint(m, tag), value)
}
