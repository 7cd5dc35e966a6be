package importer

import (
	"maps"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/internal/settings"
)

func TestAFileAsPeopleSaveIt(t *testing.T) {
	want := settings.Values{"node.id": "1", "log.dirs": "/a,/b"}
	for _, text := range []string{
		"\ufeffnode.id = 1 \r\n\r\n# a note\r\nlog.dirs=/a,\\\r\n  /b\r\n",
		"\xff\xfe" + strings.Join(strings.Split("node.id=1\nlog.dirs=/a,/b", ""), "\x00") + "\x00",
	} {
		if file, err := ReadFile(authtest.Write(t, text)); err != nil || !maps.Equal(file.Values, want) {
			t.Errorf("%q reads as %v: %v", text, file.Values, err)
		}
	}
}

func TestANameThatKafkaIgnoredForItsCapitals(t *testing.T) {
	if _, err := ReadFile(authtest.Write(t, "log.retention.MS=1000")); err == nil || !strings.Contains(err.Error(), "write log.retention.ms") {
		t.Errorf("got %v", err)
	}
}
