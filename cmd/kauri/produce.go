package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

type producer struct {
	key, separator []byte // nil if not given
	headers        []kgo.RecordHeader
	partition      int32
	codec          kgo.CompressionCodec
	fromJSON       bool

	input    io.Reader
	maxBytes int // of a batch
	age      *ageLimit
}

func produceCommand() *cobra.Command {
	p := producer{codec: kgo.NoCompression()}
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write each line of standard input as a record",
		Long: `Write each line of standard input as a record, as it arrives. Empty lines are
skipped. A missing topic is created if the broker allows that.

Success means that every record was acknowledged. The first line that fails
stops the command, and the error gives its number.`,
		Example: `  echo hello | kauri produce greetings
  kauri produce orders --key-separator : --header source=import <orders.txt
  kauri consume orders --json | kauri produce copy --json`,
		Args: oneTopic,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if p.key != nil && p.separator != nil || p.fromJSON && (p.key != nil || p.separator != nil) {
				return errors.New("--key, --key-separator and --json each say what the key is; give only one")
			}
			p.input = cmd.InOrStdin()
			return nil
		},
		RunE: withCluster(p.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Func("key", "give every record the key `K`", func(text string) error {
		p.key = append([]byte{}, text...)
		return nil
	})
	flags.Func("key-separator", "a line's key ends at its first `TEXT`; \\t is a tab", func(text string) error {
		if text == "" || strings.Contains(text, "\n") {
			return errors.New("a separator cannot be empty or hold a newline")
		}
		p.separator = []byte(strings.ReplaceAll(text, `\t`, "\t"))
		return nil
	})
	pairFlag(flags, "header", "add the header `K=V` to every record; may be repeated", func(key, value string) {
		p.headers = append(p.headers, kgo.RecordHeader{Key: key, Value: append([]byte{}, value...)})
	})
	partitionFlag(flags, &p.partition, "write to partition `N`, whatever the key")
	flags.Func("codec", "compress with `NAME`: none (the default), gzip, snappy, lz4 or zstd", func(text string) error {
		codec, ok := codecs[strings.ToLower(text)]
		if !ok {
			return errors.New("give none, gzip, snappy, lz4 or zstd")
		}
		p.codec = codec
		return nil
	})
	cmd.PersistentFlags().BoolVar(&p.fromJSON, "json", false, "read one JSON record a line, as 'kauri consume --json' prints")
	return cmd
}

func (p *producer) run(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	topic, err := c.Topic(ctx, args[0])
	if errors.Is(err, admin.ErrNoTopic) {
		if topic, err = c.autoCreate(ctx, args[0]); err == nil {
			out.Warn(fmt.Sprintf("created topic %s with the broker's defaults", args[0]))
		}
	}
	if err != nil {
		return err
	}
	if err := checkPartition(topic, p.partition); err != nil {
		return err
	}
	settings, _ := c.TopicSettings(ctx, topic.Topic) // a user who may write to a topic may lack the right to describe its configs
	p.maxBytes = maxBatchBytes(settings)
	p.age = newAgeLimit(topic.Topic, settings, time.Now(), out.Warn)

	options := []kgo.Opt{
		kgo.DefaultProduceTopic(topic.Topic),
		kgo.ProducerBatchCompression(p.codec),
		kgo.ProducerBatchMaxBytes(int32(max(p.maxBytes, 512))), // kgo takes no less
		kgo.MaxBufferedBytes(max(p.maxBytes, 32<<20)),
		kgo.StopProducerOnDataLossDetected(),
		// Twenty tries a second apart end before stallTimeout, so a broker's lasting refusal is
		// reported as such and not as a stall.
		kgo.MetadataMinAge(time.Second), kgo.RecordRetries(20),
	}
	if p.partition != anyPartition {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	d, err := c.newDelivery(stallTimeout, options...)
	if err != nil {
		return err
	}
	ctx, stop := interruptible(ctx)
	defer stop()
	p.feed(ctx, d)
	acknowledged, err := d.finish()
	if err == nil && terminal.Is(out.Stderr) {
		out.Warn("wrote " + terminal.Count(acknowledged, "record", "records") + " to " + topic.Topic)
	}
	return err
}

// feed sends lines until the input ends or something fails.
func (p *producer) feed(ctx context.Context, d *delivery) {
	maxLineBytes := p.maxBytes + len(p.separator)
	if p.fromJSON {
		maxLineBytes = 6*p.maxBytes + 1024 // a byte may be spelled \u0000
	}
	// Lines are read in a goroutine, because a read cannot be interrupted and a failure must not
	// wait for more input.
	lines := make(chan line, 8)
	go func() {
		defer close(lines)
		for l := range readLines(p.input, maxLineBytes) {
			select {
			case lines <- l:
			case <-d.failed:
				return
			}
		}
	}()
	for next := int64(1); ; {
		select {
		case <-d.failed:
			return
		case <-ctx.Done():
			d.fail(next, errors.New("interrupted"))
			return
		case l, more := <-lines:
			if !more {
				return
			}
			next = l.number + 1
			if r, err := p.recordOf(l); err != nil {
				d.fail(l.number, err)
				return
			} else if r != nil {
				d.send(l.number, r)
			}
		}
	}
}

// recordOf returns nil for a line that holds no record.
func (p *producer) recordOf(l line) (*kgo.Record, error) {
	r := &kgo.Record{Key: p.key, Value: l.text, Partition: p.partition}
	switch {
	case errors.Is(l.err, errLongLine):
		return nil, p.tooLarge()
	case l.err != nil:
		return nil, l.err
	case p.fromJSON:
		if len(bytes.TrimSpace(l.text)) == 0 {
			return nil, nil
		}
		parsed, err := terminal.ParseRecord(l.text)
		if errors.Is(err, terminal.ErrSeconds) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("%w; to write lines as they are, leave out --json", err)
		}
		if err := p.age.check(l.number, parsed.Timestamp); err != nil {
			return nil, err
		}
		r.Key, r.Value, r.Timestamp = parsed.Key, parsed.Value, parsed.Timestamp
		for _, header := range parsed.Headers {
			r.Headers = append(r.Headers, kgo.RecordHeader(header))
		}
	case p.separator != nil:
		var found bool
		if r.Key, r.Value, found = bytes.Cut(l.text, p.separator); !found {
			if len(bytes.TrimSpace(l.text)) == 0 {
				return nil, nil
			}
			return nil, fmt.Errorf("the key separator %q is not in it", p.separator)
		}
	}
	r.Headers = append(r.Headers, p.headers...)

	// kgo would refuse the record too, but only after later ones had gone out.
	size := batchOverhead + len(r.Key) + len(r.Value)
	for _, header := range r.Headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	if size > p.maxBytes {
		return nil, p.tooLarge()
	}
	return r, nil
}

// The most bytes that a batch of one record, and each header, add to the keys and values.
const (
	batchOverhead  = 88
	headerOverhead = 8
)

func (p *producer) tooLarge() error {
	const text = "the record does not fit in a batch of %s bytes"
	if p.maxBytes == record.DefaultLimit {
		return fmt.Errorf(text+", the most that this command writes", humanize.Comma(int64(p.maxBytes)))
	}
	return fmt.Errorf(text+"; raise that with 'kauri topic alter TOPIC --set max.message.bytes=N'", humanize.Comma(int64(p.maxBytes)))
}

// maxBatchBytes assumes Kafka's default if the topic's settings are unknown.
func maxBatchBytes(settings map[string]admin.TopicSetting) int {
	limit, err := strconv.Atoi(settings["max.message.bytes"].Value)
	if err != nil {
		return 1048588
	}
	return min(max(limit, 1), record.DefaultLimit)
}

// autoCreate asks for a topic as any producer does, so that the broker's
// auto.create.topics.enable decides.
func (c *cluster) autoCreate(ctx context.Context, name string) (kadm.TopicDetail, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &name}}, true
	response, err := request.RequestWith(ctx, c.Kgo)
	if err == nil && len(response.Topics) == 1 {
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	if errors.Is(err, kerr.PolicyViolation) { // a Metadata response has no room for the reason
		err = admin.WithMessage(err, "the broker refuses to make it unasked; 'kauri topic create' says why, or makes it")
	}
	// Kafka says that the topic is unknown, whether or not it has begun to make it.
	if err != nil && !kerr.IsRetriable(err) {
		return kadm.TopicDetail{}, admin.Cannot(err, "create topic %q", name)
	}
	return c.AwaitTopic(ctx, name, 1)
}

// An ageLimit finds records that a topic's retention would delete as soon as they are written.
type ageLimit struct {
	topic  string
	oldest int64 // the earliest timestamp that is kept; 0 if all are, or the settings are unknown
	chosen bool  // somebody has set the retention, and it is not merely the default
	warn   func(string)
	warned bool
}

func newAgeLimit(topic string, settings map[string]admin.TopicSetting, now time.Time, warn func(string)) *ageLimit {
	retention := settings["retention.ms"]
	limit := &ageLimit{topic: topic, chosen: retention.Source != admin.FromDefault, warn: warn}
	millis, err := strconv.ParseInt(retention.Value, 10, 64)
	if err == nil && millis >= 0 && strings.Contains(settings["cleanup.policy"].Value, "delete") && settings["message.timestamp.type"].Value != "LogAppendTime" {
		limit.oldest = max(now.UnixMilli()-millis, 0)
	}
	return limit
}

// check refuses a record that has already expired if the retention is only the default. If
// somebody chose the retention, it warns of the first such record.
func (l *ageLimit) check(number int64, timestamp time.Time) error {
	if timestamp.IsZero() || timestamp.UnixMilli() >= l.oldest || l.warned {
		return nil
	}
	date := terminal.FormatTime(timestamp.UnixMilli())
	if !l.chosen {
		return fmt.Errorf("the record is dated %s, so the default retention would delete it within minutes; "+
			"choose one with 'kauri topic alter %s --set retention.ms=-1'", date, l.topic)
	}
	l.warned = true
	l.warn(fmt.Sprintf("line %d is dated %s, which is beyond the retention.ms of %s, so it may soon be deleted", number, date, l.topic))
	return nil
}

// A line is a line of input without its ending, or the reason why there is none.
type line struct {
	number int64 // from 1, counting empty lines too
	text   []byte
	err    error
}

var errLongLine = errors.New("the line is too long")

// readLines yields each line that is not empty, as soon as it has ended. The
// text is the caller's to keep. It stops after a line with an error.
func readLines(input io.Reader, maxBytes int) iter.Seq[line] {
	return func(yield func(line) bool) {
		buffered := bufio.NewReaderSize(input, 64<<10)
		// BOMOverride waits for three bytes, which would hold up a short first line. So it is
		// used only if the first byte can begin a byte order mark.
		first, err := buffered.Peek(1)
		if err == nil && first[0] >= 0xef {
			buffered = bufio.NewReaderSize(transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), 64<<10)
		}
		for number := int64(1); ; number++ {
			var text []byte
			if err == nil {
				text, err = readLine(buffered, maxBytes)
			}
			if err != nil && !errors.Is(err, io.EOF) {
				yield(line{number: number, err: err}) // without the text, which is cut short
				return
			}
			if len(text) > 0 && !yield(line{number: number, text: text}) || err != nil {
				return
			}
		}
	}
}

// readLine returns a line without its ending. A last line that has no ending comes with io.EOF.
func readLine(input *bufio.Reader, maxBytes int) (text []byte, _ error) {
	for {
		piece, err := input.ReadSlice('\n')
		text = append(text, piece...)
		if len(text) > maxBytes+len("\r\n") {
			return nil, errLongLine
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.TrimSuffix(bytes.TrimSuffix(text, []byte("\n")), []byte("\r")), err
		}
	}
}
