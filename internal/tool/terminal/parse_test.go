package terminal

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/record"
)

func TestParseRecordRefuses(t *testing.T) {
	for line, cause := range map[string]string{
		`hello`:                                     "not a JSON object",
		`null`:                                      "not a JSON object",
		`{`:                                         "not one whole JSON object",
		`{"value":"a"} {"value":"b"}`:               "not one whole JSON object",
		"{\"value\":\"caf\xe9\"}":                   "must be UTF-8",
		`{"key":"k"}`:                               "has no value",
		`{"id":7,"value":"v"}`:                      `unknown field "id"`,
		`{"value":{"id":7}}`:                        "value must be a string",
		`{"value":"v","value_base64":"dg=="}`:       "not both",
		`{"value":"v","key_base64":"*"}`:            "key_base64: illegal base64",
		`{"value":"v","timestamp":"today"}`:         "Unix milliseconds",
		`{"value":"v","timestamp":-2}`:              "Unix milliseconds",
		`{"value":"v","headers":{"k":"v"}}`:         "must be a list",
		`{"value":"v","headers":[{}]}`:              "header 1: it has no key",
		`{"value":"v","headers":[{"k":"v"}]}`:       `header 1: unknown field "k"`,
		`{"value":"","timestamp":1772582820000000}`: "Unix milliseconds",
	} {
		if _, err := ParseRecord([]byte(line)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v; want %q", line, err, cause)
		}
	}
}

func printJSON(r *record.Record) []byte {
	var printed bytes.Buffer
	out := NewOutput("test", &printed, io.Discard)
	out.JSON = true
	(&RecordPrinter{Out: out}).Print(Source{Topic: "t", Partition: 3}, r)
	out.Flush()
	return printed.Bytes()
}

func FuzzParseRecord(f *testing.F) {
	f.Add([]byte(`{"value":null}`))
	f.Add([]byte(`{"key":"","value_base64":"","timestamp":0,"headers":null}`))
	f.Add([]byte(`{"topic":"t","partition":0,"offset":7,"timestamp":1772582820000,"key_base64":"/w==","value":"é\u001b",` +
		`"headers":[{"key":"a","value":null},{"key_base64":"/w==","value_base64":"/g=="}]}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		r, err := ParseRecord(line)
		if err != nil {
			return
		}
		again, err := ParseRecord(printJSON(&r))
		if diff := cmp.Diff(r, again); err != nil || diff != "" {
			t.Errorf("%s does not come back from %s: %v\n%s", line, printJSON(&r), err, diff)
		}
	})
}
