package terminal

import (
	"encoding/base64"
	"encoding/json"
	"strconv"
	"unicode/utf8"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/record"
)

// A Source says where a record is from.
type Source struct {
	Label     string // starts each line of text
	Topic     string // for JSON; if empty, the partition is left out too
	Partition int32
}

// A RecordPrinter prints a record as a line of text or of JSON. It builds each
// line in one buffer, since a log has many.
type RecordPrinter struct {
	Out  *Output
	line []byte

	// The last record's source and timestamp, with their printed forms. The next record mostly has
	// the same.
	source Source
	prefix []byte
	millis int64
	time   []byte
}

// Print prints r, and keeps none of its bytes.
func (p *RecordPrinter) Print(source Source, r *record.Record) {
	if source != p.source || p.prefix == nil {
		p.source, p.prefix = source, []byte(Escape(source.Label))
		if p.Out.JSON {
			p.prefix = []byte{'{'}
			if source.Topic != "" {
				p.prefix = appendJSONField(p.prefix, "topic", []byte(source.Topic))
				p.prefix = append(strconv.AppendInt(append(p.prefix, `,"partition":`...), int64(source.Partition), 10), ',')
			}
		}
	}
	p.line = append(p.line[:0], p.prefix...)
	switch decoded := records.Explain(source.Topic, r.Key, r.Value); {
	case p.Out.JSON && decoded != nil:
		p.line = append(appendJSONRecord(p.line, r), `,"decoded":`...)
		p.line = append(append(p.line, escapeJSON(decoded)...), "}\n"...)
	case p.Out.JSON:
		p.line = append(appendJSONRecord(p.line, r), "}\n"...)
	case decoded != nil:
		p.line = append(append(append(p.appendOffsetAndTime(p.line, r), "  "...), escapeJSON(decoded)...), '\n')
	default:
		p.line = appendText(p.appendOffsetAndTime(p.line, r), r)
	}
	p.Out.Raw(p.line)
}

func (p *RecordPrinter) appendOffsetAndTime(dst []byte, r *record.Record) []byte {
	if millis := inspect.Millis(r); millis != p.millis || p.time == nil {
		p.millis, p.time = millis, appendTime(p.time[:0], millis)
	}
	return append(append(strconv.AppendInt(dst, r.Offset, 10), "  "...), p.time...)
}

func appendText(dst []byte, r *record.Record) []byte {
	dst = appendQuoted(append(dst, "  key="...), r.Key)
	dst = appendQuoted(append(dst, "  value="...), r.Value)
	for _, header := range r.Headers {
		dst = appendQuoted(append(dst, "  header:"...), append([]byte{}, header.Key...))
		dst = appendQuoted(append(dst, '='), header.Value)
	}
	return append(dst, '\n')
}

// appendQuoted writes bytes as a Go string literal, or null for nil, so that no two values print
// alike.
func appendQuoted(dst, data []byte) []byte {
	if data == nil {
		return append(dst, "null"...)
	}
	if quoted, ok := appendASCII(dst, data); ok {
		return quoted
	}
	return strconv.AppendQuoteToGraphic(dst, string(data))
}

// appendASCII quotes printable ASCII, which Go and JSON do alike, and reports
// false for anything else.
func appendASCII(dst, data []byte) ([]byte, bool) {
	dst = append(dst, '"')
	from := 0
	for i, c := range data {
		if c < ' ' || c > '~' {
			return nil, false
		}
		if c == '"' || c == '\\' {
			dst, from = append(append(dst, data[from:i]...), '\\'), i
		}
	}
	return append(append(dst, data[from:]...), '"'), true
}

// appendJSONRecord appends a record's fields without the object's braces.
func appendJSONRecord(dst []byte, r *record.Record) []byte {
	dst = strconv.AppendInt(append(dst, `"offset":`...), r.Offset, 10)
	dst = strconv.AppendInt(append(dst, `,"timestamp":`...), inspect.Millis(r), 10)
	dst = appendJSONField(append(dst, ','), "key", r.Key)
	dst = appendJSONField(append(dst, ','), "value", r.Value)
	dst = append(dst, `,"headers":[`...)
	for i, header := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendJSONField(append(dst, '{'), "key", append([]byte{}, header.Key...))
		dst = append(appendJSONField(append(dst, ','), "value", header.Value), '}')
	}
	return append(dst, ']')
}

func appendJSONField(dst []byte, name string, data []byte) []byte {
	dst = append(append(dst, '"'), name...)
	if !utf8.Valid(data) {
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), data), '"')
	}
	dst = append(dst, `":`...)
	if data == nil {
		return append(dst, "null"...)
	}
	if quoted, ok := appendASCII(dst, data); ok {
		return quoted
	}
	quoted, _ := json.Marshal(string(data)) // a string always encodes
	return append(dst, escapeJSON(quoted)...)
}
