package importer

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kauri/kauri/internal/settings"
)

// A File is the server.properties that one of Kafka's nodes ran with.
type File struct {
	Path   string
	Values settings.Values
}

// ReadFile reads a node's server.properties. Kafka ignores a name with a capital letter,
// and kauri would heed it, so one that matters to the import is refused.
func ReadFile(path string) (File, error) {
	data, err := readSmallFile(path)
	if err != nil {
		return File{}, err
	}
	spelled, err := parseProperties(data)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	file := File{Path: path, Values: settings.Values{}}
	for _, name := range slices.Sorted(maps.Keys(spelled)) {
		if lower := strings.ToLower(name); lower != name && matters(lower) {
			return File{}, file.misspells(name, lower)
		}
		file.Values[name] = spelled[name]
	}
	return file, nil
}

// maxPropertiesBytes bounds a server.properties or a meta.properties.
const maxPropertiesBytes = 1 << 20

func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxPropertiesBytes+1))
	if len(data) > maxPropertiesBytes {
		return nil, fmt.Errorf("%s has more than %d bytes, and so is no server.properties", path, maxPropertiesBytes)
	}
	return data, err
}

// parseProperties keeps the names as they are spelled.
func parseProperties(data []byte) (settings.Values, error) {
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	if err != nil {
		return nil, err
	}
	// The library would end a continued line at the LF of a CRLF.
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	loaded, err := loader.LoadBytes([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	if err != nil {
		return nil, err
	}
	values := settings.Values{}
	for name, value := range loaded.Map() {
		values[name] = strings.TrimSpace(value)
	}
	return values, nil
}

// checkSpelling refuses a name that looks like a slip for one that matters. Kafka ignored it
// if it ran with it, and if it did not, then the file has been edited since.
func (f File) checkSpelling() error {
	for _, name := range slices.Sorted(maps.Keys(f.Values)) {
		if settings.IsBrokerSetting(name) || matters(name) {
			continue
		}
		if meant, near := settings.Nearest(name); near && matters(meant) {
			return f.misspells(name, meant)
		}
	}
	return nil
}

func (f File) misspells(name, meant string) error {
	return fmt.Errorf("%s has %q, which Kafka ignores. In a copy of the file, write %s if that is to act, or else remove the line", f.Path, name, meant)
}

// matters reports whether a broker setting changes the result of an import.
func matters(name string) bool {
	_, isGuard := guards[name]
	return isGuard || isCarried(name) || isAboutAccess(name) || slices.Contains(identitySettings, name)
}
