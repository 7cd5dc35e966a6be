package main

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func TestALineIsReadAsSoonAsItEnds(t *testing.T) {
	for _, text := range []string{"a\n", "\ufeffa\r\n", "\xff\xfea\x00\n\x00"} {
		tooFar := readerFunc(func([]byte) (int, error) {
			t.Errorf("%q: waited for more", text)
			return 0, io.EOF
		})
		for l := range readLines(io.MultiReader(strings.NewReader(text), tooFar), 100) {
			if string(l.text) != "a" {
				t.Errorf("%q: got %+v", text, l)
			}
			break
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(data []byte) (int, error) { return f(data) }

func TestALineCutShortIsNoLine(t *testing.T) {
	broken := errors.New("broken")
	lines := slices.Collect(readLines(io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(broken)), 100))
	if len(lines) != 2 || string(lines[0].text) != "whole" || lines[1].number != 2 || !errors.Is(lines[1].err, broken) {
		t.Errorf("got %+v", lines)
	}
}

func TestAFailureDoesNotWaitForMoreInput(t *testing.T) {
	address := brokertest.Start(t, brokertest.Topic("t", 1, "cleanup.policy=compact")).Addr()
	idle, writer := io.Pipe()
	defer writer.Close()
	root := rootCommand()
	root.SetArgs([]string{"produce", "t", "--brokers", address})
	root.SetIn(io.MultiReader(strings.NewReader("\nno key\n"), idle))
	wantFailure(t, root.Execute(), "line 2: ", "INVALID_RECORD")
}

func TestDeliveryNamesABrokerThatHasGone(t *testing.T) {
	slow.Test(t)
	address := closedAddress(t)
	d, err := (&cluster{address: address}).newDelivery(time.Second)
	check(t, err)
	d.send(1, &kgo.Record{Topic: "t"})
	_, err = d.finish()
	wantFailure(t, err, "line 1: dial tcp "+address, "that broker is down")
}

// Whatever passes the check of its size must pass kgo's and the broker's.
func TestTheLargestRecordsAreAccepted(t *testing.T) {
	const maxBytes = 600_000
	address := brokertest.Start(t, brokertest.Topic("t", 1, "max.message.bytes=600000")).Addr()
	p := producer{maxBytes: maxBytes, key: bytes.Repeat([]byte("k"), 20_000), headers: []kgo.RecordHeader{{Key: "h", Value: make([]byte, 20_000)}}}
	value := bytes.Repeat([]byte("v"), maxBytes-40_000)
	for _, err := p.recordOf(line{text: value}); err != nil; _, err = p.recordOf(line{text: value}) {
		value = value[1:]
	}
	if _, err := runAt(t, address, string(value), "produce", "t", "--key", string(p.key), "--header", "h="+strings.Repeat("x", 20_000)); err != nil {
		t.Error(err)
	}
}

func TestValuesAreEscapedForATerminal(t *testing.T) {
	var printed strings.Builder
	r := consumer{consumeOptions: consumeOptions{toTerminal: true}, out: terminal.NewOutput("kauri", &printed, io.Discard)}
	r.print(terminal.Source{}, &kgo.Record{Value: []byte("é\x1b[2J\n\xff")})
	r.out.Flush()
	if want := `é\x1b[2J\n\xff` + "\n"; printed.String() != want {
		t.Errorf("got %q, want %q", &printed, want)
	}
}

func FuzzReadLines(f *testing.F) {
	for _, seed := range []string{"a\r\n\r\nb", "\ufeffa\n", "\xff\xfea\x00", "\xef", "12345678\r\n123456789012\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		const maxBytes = 8
		got := slices.Collect(readLines(iotest.OneByteReader(bytes.NewReader(input)), maxBytes))
		if bytes.HasPrefix(input, []byte("\xff\xfe")) || bytes.HasPrefix(input, []byte("\xfe\xff")) {
			return // UTF-16
		}
		for i, want := range bytes.Split(bytes.TrimPrefix(input, []byte("\ufeff")), []byte("\n")) {
			if want = bytes.TrimSuffix(want, []byte("\r")); len(want) == 0 {
				continue
			}
			if len(got) == 0 || got[0].number != int64(i+1) {
				t.Fatalf("line %d is missing from %+v", i+1, got)
			}
			if errors.Is(got[0].err, errLongLine) && len(want) > maxBytes && len(got) == 1 {
				return
			}
			if !bytes.Equal(got[0].text, want) {
				t.Fatalf("got %+v, want %q", got[0], want)
			}
			got = got[1:]
		}
		if len(got) > 0 {
			t.Errorf("%+v is not in the input", got)
		}
	})
}

func FuzzParseBrokers(f *testing.F) {
	for _, seed := range []string{"a:1", "a:1, [::1]:2", "", "a", "PLAINTEXT://a:1", "a:99999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		addresses, err := parseAddresses("--brokers", text)
		if err != nil {
			return
		}
		// With no address, kgo would fall back on its own default.
		if again, err := parseAddresses("--brokers", strings.Join(addresses, ",")); len(addresses) == 0 || err != nil || !slices.Equal(again, addresses) {
			t.Errorf("%q is %q, and then %q, %v", text, addresses, again, err)
		}
	})
}
