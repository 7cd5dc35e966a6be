package clientconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kauri/kauri/internal/settings"
)

// maxFileBytes bounds the properties file and each key store. Java's own list of authorities has a fifth of it.
const maxFileBytes = 1 << 20

// A file is a client's properties, and the warnings that reading them has drawn so far.
type file struct {
	text     string
	values   map[string]string // by name in lower case
	warnings []string
}

// readBounded leaves the path out of its errors, since a path that comes from a setting may not be quoted.
func readBounded(path string) ([]byte, error) {
	opened, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer opened.Close()
	data, err := io.ReadAll(io.LimitReader(opened, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("the file has more than %d bytes", maxFileBytes)
	}
	return data, withoutPath(err)
}

func withoutPath(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}

var (
	librdkafkaOnly = regexp.MustCompile(`(?mi)^\s*(sasl\.(username|password|mechanisms)|ssl\.(ca|certificate|key)\.(location|pem))\s*=`)
	javaOnly       = regexp.MustCompile(`(?mi)^\s*(sasl\.jaas\.config|ssl\.truststore\.|ssl\.keystore\.(type|key|certificate))`)
	lineInError    = regexp.MustCompile(`^properties: Line (\d+):`)
)

func parseFile(data []byte) (*file, error) {
	text, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	escaped := text
	if librdkafkaOnly.MatchString(text) && !javaOnly.MatchString(text) {
		// librdkafka's files have no escapes, so a backslash in a password stands for itself.
		escaped = strings.ReplaceAll(text, `\`, `\\`)
	}
	// The library refuses a backslash at the very end of the text, which Java allows.
	spelled, err := settings.ParseProperties([]byte(escaped + "\n"))
	if err != nil { // the library's message may quote a value
		if line := lineInError.FindStringSubmatch(err.Error()); line != nil {
			return nil, fmt.Errorf(`line %s or the next is not name=value, or has \u without four hexadecimal digits`, line[1])
		}
		return nil, errors.New("it cannot be read as a properties file")
	}
	// settings.Tidy would not do: it quotes names, and trims Unicode's spaces, which Kafka keeps in a password.
	f := &file{text: text, values: map[string]string{}}
	for _, spelling := range slices.Sorted(maps.Keys(spelled)) {
		name := strings.ToLower(strings.TrimSpace(spelling))
		value := strings.TrimFunc(spelled[spelling], func(r rune) bool { return r <= ' ' })
		if other, twice := f.values[name]; twice && other != value && slices.Contains(knownNames, name) {
			return nil, fmt.Errorf("%s is given in two spellings, with different values", name)
		}
		f.values[name] = value
	}
	return f, nil
}

// decodeText takes UTF-8, UTF-16 with a byte order mark, or ISO 8859-1, which is Java's own encoding for properties.
// It ends every line with LF.
func decodeText(data []byte) (string, error) {
	withoutMark := charmap.ISO8859_1.NewDecoder()
	if utf8.Valid(data) {
		withoutMark = unicode.UTF8.NewDecoder()
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(withoutMark), data)
	if err != nil || bytes.ContainsRune(data, 0) || bytes.HasPrefix(data, []byte("-----BEGIN ")) {
		return "", errors.New("it is not a properties file; a key store is named in one, by ssl.truststore.location or ssl.keystore.location")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}

// firstSet returns the first of the names that has a value, or "". An empty value counts as none, as it does for clients.
func (f *file) firstSet(names ...string) string {
	for _, name := range names {
		if f.values[name] != "" {
			return name
		}
	}
	return ""
}

// oneOf is firstSet for names that give the same thing, so that two different values are an error.
func (f *file) oneOf(names ...string) (string, error) {
	first := f.firstSet(names...)
	for _, name := range names {
		if value := f.values[name]; value != "" && value != f.values[first] {
			return "", fmt.Errorf("both %s and %s are set; keep one", first, name)
		}
	}
	return first, nil
}

// placeOf says where a setting is, for a message that may not quote its name.
func (f *file) placeOf(name string) string {
	for i, line := range strings.Split(strings.ToLower(f.text), "\n") {
		rest, found := strings.CutPrefix(strings.TrimSpace(line), name)
		if found && (rest == "" || strings.ContainsAny(rest[:1], "=: \t")) {
			return fmt.Sprintf("line %d", i+1)
		}
	}
	return "one line"
}

func (f *file) warn(warning string) { f.warnings = append(f.warnings, warning) }
