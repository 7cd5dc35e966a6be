package terminal

import (
	"io"
	"strings"
	"testing"
)

func TestTableAlignsEscapedCells(t *testing.T) {
	var printed strings.Builder
	out := NewOutput("test", &printed, io.Discard)
	out.Table([][]string{{"NAME", "N"}, {"a\tb\x1b", "1"}, {"é", ""}})
	out.Flush()
	if want := "NAME      N\na\\tb\\x1b  1\né\n"; printed.String() != want {
		t.Errorf("got\n%swant\n%s", &printed, want)
	}
}
