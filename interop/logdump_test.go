package interop_test

import (
	"encoding/json"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/record"
)

// logdump's exit statuses.
const (
	sound = iota
	damaged
	couldNotRun
)

// logdump runs the command, checks its exit status and returns standard output.
func logdump(t *testing.T, wantStatus int, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), logdumpPath, args...)
	command.Stderr = &stderr
	stdout, err := command.Output()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		check(t, err)
	}
	if status := command.ProcessState.ExitCode(); status != wantStatus {
		t.Fatalf("logdump %s: status %d, want %d\n%.2000s%s", strings.Join(args, " "), status, wantStatus, stdout, &stderr)
	}
	return string(stdout)
}

type jsonPair struct {
	Key         *string `json:"key"`
	KeyBase64   []byte  `json:"key_base64"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64"`
}

func (p jsonPair) decode() (key, value []byte) {
	key, value = p.KeyBase64, p.ValueBase64
	if p.Key != nil {
		key = []byte(*p.Key)
	}
	if p.Value != nil {
		value = []byte(*p.Value)
	}
	return key, value
}

func logdumpRecords(t *testing.T, dir string) []record.Record {
	t.Helper()
	var records []record.Record
	for line := range strings.Lines(logdump(t, sound, "records", "--json", dir)) {
		var printed struct {
			jsonPair
			Offset    int64      `json:"offset"`
			Timestamp int64      `json:"timestamp"`
			Headers   []jsonPair `json:"headers"`
		}
		check(t, json.Unmarshal([]byte(line), &printed))
		r := record.Record{Offset: printed.Offset, Timestamp: time.UnixMilli(printed.Timestamp)}
		r.Key, r.Value = printed.decode()
		for _, h := range printed.Headers {
			key, value := h.decode()
			r.Headers = append(r.Headers, record.Header{Key: string(key), Value: value})
		}
		records = append(records, r)
	}
	return records
}
