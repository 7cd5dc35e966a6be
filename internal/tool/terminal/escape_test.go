package terminal

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzEscape(f *testing.F) {
	f.Add("plain \"text\" \\")
	f.Add("\x1b[2J\x7f\u009b\u202e\U000e0001é")
	f.Add("\xff")
	f.Fuzz(func(t *testing.T, text string) {
		data := append([]byte{}, text...)
		quoted, object := string(appendQuoted(nil, data)), "{"+string(appendJSONField(nil, "v", data))+"}"
		for _, printed := range []string{Escape(text), quoted, object} {
			if !utf8.ValidString(printed) || strings.ContainsFunc(printed, func(r rune) bool { return !strconv.IsGraphic(r) }) {
				t.Errorf("%q is printed as %q", text, printed)
			}
		}
		var decoded struct {
			Text  string `json:"v"`
			Bytes []byte `json:"v_base64"`
		}
		unquoted, _ := strconv.Unquote(quoted)
		if err := json.Unmarshal([]byte(object), &decoded); err != nil || decoded.Text+string(decoded.Bytes) != text || unquoted != text {
			t.Errorf("%q does not come back from %s and %s: %v", text, quoted, object, err)
		}
	})
}
