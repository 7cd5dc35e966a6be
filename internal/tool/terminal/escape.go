package terminal

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Escape spells out, as Go does, every byte and character of text that a
// terminal would not simply show. Backslashes stay, for the sake of Windows paths.
func Escape(text string) string {
	var escaped strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			escaped.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			escaped.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return escaped.String()
}

// escapeJSON escapes what JSON lets through but a terminal may obey, such as
// DEL, the C1 controls and the marks that reverse text.
func escapeJSON(encoded []byte) []byte {
	hidden := func(r rune) bool { return r > '~' && !strconv.IsGraphic(r) }
	var escaped []byte
	for {
		i := bytes.IndexFunc(encoded, hidden)
		if i < 0 && escaped == nil {
			return encoded
		}
		if i < 0 {
			return append(escaped, encoded...)
		}
		r, size := utf8.DecodeRune(encoded[i:])
		escaped = append(escaped, encoded[:i]...)
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
		encoded = encoded[i+size:]
	}
}
