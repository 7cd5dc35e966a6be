package settings

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// ReadFile reads a server.properties, which may be in UTF-8 or, with a byte
// order mark, in UTF-16. Names come in lower case. As in Kafka, the last value
// of a name wins.
func ReadFile(path string) (Values, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	values, err := parseFile(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return values, nil
}

func parseFile(data []byte) (Values, error) {
	values, err := ParseProperties(data)
	if err != nil {
		return nil, err
	}
	return Tidy(values)
}

// ParseProperties reads the text of a Java properties file, in UTF-8. Unlike [ReadFile], it leaves
// names and values as they are spelled.
func ParseProperties(data []byte) (Values, error) {
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("a settings file can have at most %d bytes", maxFileBytes)
	}
	// The library would end a continued line at the LF of a CRLF.
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	loaded, err := loader.LoadBytes([]byte(text))
	if err != nil {
		return nil, err
	}
	return loaded.Map(), nil
}
